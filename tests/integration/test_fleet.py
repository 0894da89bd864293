"""Deploy and report over several nodes."""

import json
import re
import shutil
import subprocess

import pytest

from tests.lab.node import LocalNode
from tests.lab.ports import free_port
from tests.lab.site import CARDS, Unsafe


def add_nodes(site, racks):
    """Each is this machine with a state folder of its own."""
    site.hosts, nodes = {}, {}
    for name, rack in racks.items():
        site.hosts[name] = {**site.local_host(site.folder / name), "gpufleet_labels": {"rack": rack}}
        nodes[name] = LocalNode(site)
        nodes[name].settings["state_dir"] = str(site.folder / name)
    return nodes


def down(rack):
    return {"ansible_host": "127.0.0.1", "ansible_port": free_port(), "gpufleet_labels": {"rack": rack}}


def test_a_drain_over_three_nodes_moves_new_before_old_and_a_second_run_changes_nothing(site, sku):
    nodes = add_nodes(site, {"a": "r1", "b": "r2", "c": "r3"})
    instances = {"chat": {"sku": "s", "replicas": 2, "spread": "rack"}}
    spec = {"name": "prod", "skus": {"s": sku}, "instances": instances}
    site.deploy(spec)
    assert [list(it.servers()) for it in nodes.values()] == [["chat-1"], ["chat-2"], []]

    spec["facility"] = {"holds": [{"where": {"node": "a"}, "drain": True, "reason": "retired"}]}
    spec["skus"]["s"] = {**sku, "executable": "/nowhere/ollama"}
    site.deploy(spec, ok=False)
    assert nodes["a"].answer(nodes["a"].servers()["chat-1"])  # the new one never came up, so the old one stays

    spec["skus"]["s"] = sku
    assert re.findall(r"changed: \[(\w)\]", site.deploy(spec).out) == ["c", "a"]
    assert [list(it.servers()) for it in nodes.values()] == [[], ["chat-2"], ["chat-1"]]
    again = site.deploy(spec)
    assert not any(map(again.changed, nodes))


def test_a_node_that_is_down_stops_only_what_it_could_hold(site, sku):
    nodes = add_nodes(site, {"a": "r1"})
    site.hosts = {"down": down("r2"), **site.hosts}
    instances = {"here": {"sku": "s", "selector": {"rack": "r1"}}, "anywhere": {"sku": "s"}}
    run = site.deploy({"name": "prod", "skus": {"s": sku}, "instances": instances}, ok=False)
    assert "anywhere-1 is unknown: it may already run on down" in run.out
    assert run.said("Show the servers")[1].split() == ["anywhere-1", "down?", *"----", "unknown", "none"]
    assert list(nodes["a"].servers()) == ["here-1"]


def test_a_slice_and_a_count_that_are_left_out_come_from_the_model_on_the_node(site, node, sku):
    instances = {"slice": [{"sharing": "shared"}], "auto": [{"count": "auto"}]}
    spec = {
        "name": "prod",
        "skus": {"s": sku},
        "instances": {n: {"sku": "s", "devices": it} for n, it in instances.items()},
    }
    site.deploy(spec)
    servers = node.servers()
    (claim,) = servers["slice-1"]["devices"]
    assert (len(servers["auto-1"]["cards"]), 768 + 1024 < claim["memory_mib"] < 2048) == (1, True)
    assert not site.deploy(spec).changed()
    alone = node.converge({**sku, "name": "slice-1", "devices": [{"sharing": "shared"}]})
    assert not alone["changed"]


def in_browser(page):
    """The document as Chromium has it once it is loaded."""
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
        f"--user-data-dir={page.parent}/browser",
    ]
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert browser, "this test needs Chromium"
    return subprocess.run(
        [browser, *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.system
def test_the_report_shows_the_fleet_and_keeps_text_as_text(site, sku):
    odd = '<img src=x onerror="document.title=1">{{ 7 * 7 }}'
    add_nodes(site, {"a": "r1"})
    site.hosts["a"]["gpufleet_gpus"] = [{**CARDS[0], "model": Unsafe(f"RTX 4090 {odd}")}]
    spec = {
        "name": "prod",
        "skus": {"s": {**sku, "secret_env": {"KEY": "s3cret-value"}}},
        "instances": {"chat": {"sku": "s", "replicas": 2, "pool": "p", "node": "a"}},
        "pools": {"p": {"resources": {"gpus": {"price": 0.02}}}},
        "facility": {"budgets": [{"where": {"rack": "r1"}, "cap_w": 2000}]},
    }
    site.deploy(spec, ok=False)
    site.hosts["down"] = down("r2")
    site.playbook("gpufleet.llm.report", gpufleet=spec, ok=False)

    data, page = json.loads((site.folder / "gpufleet-report.json").read_text()), site.folder / "gpufleet-report.html"
    assert [[(it["name"], it["reachable"]) for it in rack["nodes"]] for rack in data["racks"]] == [
        [("a", True)],
        [("down", False)],
    ]
    assert (data["power"][0]["reserved_w"], data["power"][0]["limit_w"], data["cost"]["per_hour"]) == (500, 1800, 1.2)
    assert ([it["name"] for it in data["on_cpu"]], list(data["unplaced"])) == (["chat-1"], ["chat-2"])
    shown = in_browser(page)
    for text in (
        "<title>prod: gpufleet report",
        "500 of 1800 W",
        "held by chat-1",
        "on the CPU",
        "&lt;img src=x",
        "{{ 7 * 7 }}",
    ):
        assert text in shown
    assert not re.search(r"<img|<script|<link|url\(|s3cret", shown)

    del site.hosts["down"]
    site.playbook("gpufleet.llm.report", gpufleet_report="plain.html")
    assert [it["name"] for it in json.loads((site.folder / "plain.json").read_text())["servers"]] == ["chat-1"]
