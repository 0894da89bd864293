"""After each fault, one more run reaches the wanted state: no card booked twice, no orphan, no model lost."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._node.host import procs
from tests.contract import on_cards
from tests.lab.node import eventually
from tests.lab.paths import REPOSITORY
from tests.lab.ports import free_port
from tests.lab.rollouts import batches, roll_out
from tests.lab.site import BIN, CARDS
from tests.lab.traffic import completion, connect, request


def killed(node, orders, point):
    """Whether the run got as far as that act."""
    argv = [sys.executable, REPOSITORY / "tests/lab/dying.py", node.core, str(point)]
    done = subprocess.run(
        argv, input=node.request("converge", orders), text=True, capture_output=True, env=node.place.env
    )
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode != 0


def assert_reached(node, cards, answers=None):
    """`cards` has each server that should exist; `answers` what its model should say."""
    servers, state = node.servers(), node.place.state
    assert {name: (it["status"], it["drift"], it["cards"]) for name, it in servers.items()} == {
        name: ("running", [], [f"GPU-{card}"]) for name, card in cards.items()
    }
    for name, server in servers.items():
        assert node.environment(server)["CUDA_VISIBLE_DEVICES"] == f"GPU-{cards[name]}"
        said = node.answer(server)
        assert said == (answers or said)
    assert {procs.session(pid) for pid in node.leftovers()} - {None} == {it["pid"] for it in servers.values()}
    assert len(list(state.glob("servers/*/*/*/stamp.json"))) == len(servers)
    entries = json.loads((state / "ledger.json").read_text())["instances"]
    assert {name: list(entry) for name, entry in entries.items()} == {f"prod/{name}": ["good"] for name in cards}


@pytest.mark.parametrize("stride", [10, pytest.param(1, marks=pytest.mark.long)])
def test_a_converge_that_is_killed_before_any_act_is_completed_by_the_next(node, sku, ggufs, stride):
    """Each change swaps two servers' cards, changes their model, and replaces a third. Some also lose the ledger."""

    def wanted(side):
        model = {"models": [{"name": "tiny", "from": str(ggufs[side])}]}
        cards = {"one-1": "ab"[side], "two-1": "ba"[side], f"third-{side + 1}": "c"}
        servers = [on_cards(sku, card, name=name, **model) for name, card in cards.items()]
        return cards, {"owner": "prod", "instances": servers, "prune": True}

    said = [node.answer(node.converge(*wanted(side)[1]["instances"], prune=True)["instances"][0]) for side in (1, 0)][
        ::-1
    ]
    ledger = node.place.state / "ledger.json"
    for turn, point in enumerate(itertools.count(stride, stride), 1):
        cards, orders = wanted(turn % 2)
        if not killed(node, orders, point):
            break
        if point % 7 == 3:
            ledger.unlink()
        elif point % 7 == 6:
            ledger.write_bytes(ledger.read_bytes()[:100] + b"\0\xff")
        assert node.ask("converge", orders)["errors"] == [], point
        assert_reached(node, cards, said[turn % 2])
    assert point > 30


@pytest.mark.system
def test_a_rollout_behind_a_gateway_that_ends_after_any_trip_is_completed_by_the_next(node, sku):
    """One replica can start beside its predecessor, and the other cannot."""
    port, nodes = free_port(), {"gpu1": node}
    assert node.ask("gateway", {"owner": "prod", "port": port})["errors"] == []

    def spec(side):
        instances = {
            "beside": {"sku": "s", "devices": [{"id": f"GPU-{'ab'[side]}"}]},
            "instead": {"sku": "s", "devices": [{"id": "GPU-c"}], "env": {"SIDE": side}},
        }
        return {"name": "prod", "skus": {"s": sku}, "instances": instances}

    try:
        roll_out(nodes, spec(0))
        for done in range(1, len(batches(nodes, spec(1)))):
            roll_out(nodes, spec(done % 2), done)
            roll_out(nodes, spec(done % 2))
            assert_reached(node, {"beside-1": "ab"[done % 2], "instead-1": "c"})
            (gateway,) = node.ask("facts")["facts"]["gateways"]
            ports = [(it["port"], False) for it in node.servers().values()]
            assert [(it["port"], it["draining"]) for it in gateway["routes"]] == ports
            assert request(connect(port), "/v1/completions", completion())[0] == 200
        print(f"{done} points")
        assert done >= 3
    finally:
        node.ask("gateway", {"owner": "prod", "state": "absent"})


@pytest.mark.system
def test_a_disk_that_fills_during_a_change_ends_it_and_the_old_server_answers(site, sku):
    """In namespaces of its own, where it can mount a small disk."""
    argv = [
        "unshare",
        "--map-root-user",
        "--mount",
        sys.executable,
        "-m",
        "tests.lab.filling",
        site.folder,
        json.dumps(sku),
    ]
    done = subprocess.run(argv, cwd=REPOSITORY, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def chat(sku, card, **more):
    return {"name": "prod", "skus": {"s": {**sku, **more}}, "instances": {"chat": {"sku": "s", "devices": card}}}


def test_a_cut_in_ssh_is_put_right_by_the_next_deploy(site, node, sku, ssh_config):
    site.hosts["gpu1"].update(
        ansible_connection="ssh",
        ansible_host="labnode",
        ansible_ssh_args=f"-F {ssh_config} -o ControlMaster=no",
        ansible_ssh_executable=str(site.folder / "ssh"),
    )
    ssh = shutil.which("ssh", path=site.env["PATH"])
    (site.folder / "ssh").write_text(f'#!/bin/sh\necho $$ >>{site.folder}/ssh.pids\nexec {ssh} "$@"\n')
    # It starts only when it is let, so the cut comes while the old server is down.
    (site.folder / "ollama").write_text(
        f'#!/bin/sh\n[ "$CUDA_VISIBLE_DEVICES" != GPU-b ] || {{ touch {site.folder}/waiting\n'
        f'until [ -e {site.folder}/go ]; do sleep 0.05; done; }}\nexec {BIN}/ollama "$@"\n'
    )
    for name in ("ssh", "ollama"):
        (site.folder / name).chmod(0o755)
    node.converge(on_cards(sku, "a"))
    spec = chat(sku, [{"id": "GPU-b"}], executable=str(site.folder / "ollama"))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(site.deploy, spec, ok=False)
        eventually(lambda: (site.folder / "waiting").exists() or run.done())
        for pid in (site.folder / "ssh.pids").read_text().split():  # the task's, and those that ask for its progress
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        assert "gpu1" in run.result().out
    (site.folder / "go").touch()
    site.deploy(spec)
    assert_reached(node, {"chat-1": "b"})


def test_two_controllers_at_once_and_a_removed_card_leave_one_sound_fleet(site, node, sku):
    spec = chat(sku, [{}])
    spec["instances"]["chat"]["replicas"] = 2
    site.deploy({**spec, "instances": {}})
    argv = [
        BIN / "ansible-playbook",
        "-i",
        "inventory.yml",
        "gpufleet.llm.deploy",
        "-e",
        json.dumps({"gpufleet": spec}),
    ]
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    runs = [subprocess.Popen(argv, cwd=site.folder, env=site.env, **quiet) for _ in range(2)]
    for run in runs:
        said = run.communicate()[0]
        assert run.returncode == 0, said
    assert_reached(node, {"chat-1": "a", "chat-2": "b"})

    node.settings["gpus"] = site.hosts["gpu1"]["gpufleet_gpus"] = CARDS[1:]
    site.deploy(spec)
    assert_reached(node, {"chat-1": "c", "chat-2": "b"})
