"""The node's rules on the process runtime, with real Ollama."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.facts import Node
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read
from tests.contract import actions, check_contract, on_cards
from tests.lab.node import eventually


@pytest.fixture
def sku(sku, ports):
    return {**sku, "port": ports}


def test_the_process_runtime_keeps_the_contract(node, sku):
    check_contract(node, sku)


def test_a_reworded_request_that_the_same_card_serves_restarts_nothing(node, sku):
    (before,) = node.converge(on_cards(sku, "b"))["instances"]
    result = node.converge({**sku, "name": "chat-1", "devices": [{"model": "rtx4090", "memory": "24 GB"}]})
    assert (result["changed"], result["instances"][0]["pid"]) == (False, before["pid"])


def test_a_changed_secret_restarts_and_is_hidden_in_the_log(node, sku):
    def with_proxy(password):
        return on_cards(sku, "a", secret_env={"HTTPS_PROXY": f"http://me:{password}@127.0.0.1:9"})

    node.converge(with_proxy("first-word"))
    result = node.converge(with_proxy("second-word"))
    assert actions(result) == [("update", None)]
    log = "\n".join(node.servers(log_lines=500)["chat-1"]["log"])
    assert "HTTPS_PROXY:********" in log
    assert "-word" not in log + json.dumps(result)


def test_servers_that_swap_cards_roll_back_together(node, sku):
    node.converge(on_cards(sku, "a", name="one-1"), on_cards(sku, "b", name="two-1"))
    errors = node.attempt(on_cards(sku, "b", name="one-1"), on_cards(sku, "a", name="two-1", require_gpu=True))[
        "errors"
    ]
    assert "changes together with two-1" in errors[0]
    assert "fell back to the CPU" in errors[1]
    cards = {name: node.environment(it)["CUDA_VISIBLE_DEVICES"] for name, it in node.servers().items()}
    assert cards == {"one-1": "GPU-a", "two-1": "GPU-b"}


def test_a_server_that_makes_way_comes_back_if_its_successor_fails(node, sku):
    node.converge(on_cards(sku, "a", name="old-1"))
    for fault in ({"require_gpu": True}, {"models": [{"name": "tiny", "from": "/nowhere"}]}, {"devices": ["A100"]}):
        assert node.attempt(on_cards(sku, "a", name="new-1", **fault), prune=True)["errors"]
        assert list(node.servers()) == ["old-1"]
    assert node.answer(node.servers()["old-1"])
    node.converge(on_cards(sku, "a", name="new-1"), prune=True)
    assert list(node.servers()) == ["new-1"]


def test_a_server_that_dies_at_start_ends_the_wait_with_its_log(node, sku, site):
    node.converge(on_cards(sku, "a"))
    broken = site.folder / "broken"
    broken.write_text("#!/bin/sh\necho 'libcuda is missing' >&2\nexit 1\n")
    broken.chmod(0o755)
    error = node.refused(on_cards(sku, "a", executable=str(broken)))
    assert "libcuda is missing" in error
    assert node.answer(node.servers()["chat-1"])


def test_what_can_be_known_beforehand_is_refused_without_a_stop(node, sku):
    (before,) = node.converge(on_cards(sku, "a"))["instances"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        changes = {
            "is used by another program": {"port": taken.getsockname()[1]},
            "is 0.24.0": {"version": "0.9.9"},
            "is not a program": {"executable": "/nowhere/ollama"},
            "is not a folder": {"models_dir": "/nowhere"},
            "does not exist": {"host_paths": ["/nowhere"]},
            "cannot mount": {"volumes": ["/data"]},
            "needs the docker runtime": {"network": "backend"},
            "every card": {"env": {"OLLAMA_VULKAN": True}},
            "too few free CPUs": {"cpus": 60000},
            "too little free memory": {"memory": "900 TiB"},
        }
        for said, change in changes.items():
            assert said in node.refused(on_cards(sku, "a", **change))
    assert node.servers()["chat-1"]["pid"] == before["pid"]


def test_a_frozen_server_is_drift_and_is_replaced(node, sku):
    (frozen,) = node.converge(on_cards(sku, "a"))["instances"]
    os.kill(frozen["pid"], signal.SIGSTOP)
    result = node.converge(on_cards(sku, "a"))
    assert result["steps"][0]["reason"] == "it does not answer"
    assert frozen["pid"] not in node.leftovers()


def test_a_vanished_card_is_replaced_when_another_fits(node, sku):
    server = {**sku, "name": "chat-1"}
    node.converge(server)
    assert "no 4090" in node.refused(server, settings={"gpus": []})
    assert node.ask("list", gpus=[])["instances"][0]["drift"] == ["its card GPU-a is gone"]
    result = node.converge(server, settings={"gpus": node.settings["gpus"][1:]})
    assert actions(result) == [("detach", "GPU-a"), ("attach", "GPU-b"), ("update", None)]


def test_protection_outlives_the_ledger_and_holds_until_lifted(node, sku, site):
    (before,) = node.converge(on_cards(sku, "a"))["instances"]
    assert node.converge(on_cards(sku, "a", protect=True))["changed"]
    for damage in (lambda path: path.unlink(), lambda path: path.write_text('{"format": 1, "insta')):
        damage(site.state / "ledger.json")
        assert "is protected" in node.refused(prune=True)
        assert "held by prod/chat-1" in node.refused(on_cards(sku, "a"), owner="other")
        assert not node.converge(on_cards(sku, "a", protect=True))["changed"]
    assert node.converge(on_cards(sku, "a"))["instances"][0]["pid"] == before["pid"]
    node.converge(prune=True)
    assert node.leftovers() == []


def test_a_ledger_of_a_newer_format_is_left_alone(node, sku, site):
    site.state.mkdir()
    (site.state / "ledger.json").write_text('{"format": 2}')
    assert "newer gpufleet" in node.refused(on_cards(sku, "a"))
    assert (site.state / "ledger.json").read_text() == '{"format": 2}'


def test_runs_at_the_same_time_never_share_a_card_or_a_port(node, sku):
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda at: node.attempt({**sku, "name": f"chat-{at}", "port": "12100-12199"}), range(4))
        )
    servers = node.servers().values()
    assert sorted(card for it in servers for card in it["cards"]) == ["GPU-a", "GPU-b", "GPU-c"]
    assert len({it["port"] for it in servers}) == 3
    assert sum("no free 4090" in error for result in results for error in result["errors"]) == 1


def phase_of(site):
    try:
        step = json.loads((site.state / "ledger.json").read_text())["instances"]["prod/chat-1"].get("step")
    except (FileNotFoundError, KeyError):
        return None
    return step and step["phase"]


@pytest.mark.parametrize(
    ("moment", "next_run"),
    [
        ("fetching", "new"),
        ("stopping", "old"),
        ("started", "new"),
        pytest.param("fetching", "old", marks=pytest.mark.long),
        pytest.param("stopping", "new", marks=pytest.mark.long),
        pytest.param("started", "old", marks=pytest.mark.long),
    ],
)
def test_a_killed_run_is_put_right_by_the_next(node, sku, site, ggufs, moment, next_run):
    """tests/sim kills a run before every effect."""
    old = on_cards(sku, "a")
    new = on_cards(sku, "b", models=[{"name": "tiny", "from": str(ggufs[1])}])
    (first,) = node.converge(old)["instances"]
    said, family = node.answer(first), set(node.leftovers())
    reached = {
        "fetching": lambda: set(node.leftovers()) - family,
        "stopping": lambda: phase_of(site) == "cutover",
        "started": lambda: phase_of(site) == "cutover" and set(node.leftovers()) - family,
    }
    run = node.start(node.request("converge", {"owner": "prod", "instances": [new]}))
    eventually(reached[moment])
    run.kill()
    run.communicate()
    assert node.servers()["chat-1"]["status"] == "interrupted"
    (workload,) = [it for it in read(Node, node.ask("facts")["facts"]).instances if it.name == "chat-1"]
    assert moment == "stopping" or workload.is_serving == (moment == "fetching"), "the next plan's impact rests on this"
    assert "held by prod/chat-1" in node.refused(on_cards(sku, "b"), owner="other", check=True)

    result = node.converge(old if next_run == "old" else new)
    (server,) = result["instances"]
    assert result["steps"][0]["reason"] == "an interrupted change was undone"
    assert server["cards"] == ["GPU-a" if next_run == "old" else "GPU-b"]
    assert (node.answer(server) == said) == (next_run == "old")
    assert {os.getsid(pid) for pid in node.leftovers()} == {server["pid"]}
