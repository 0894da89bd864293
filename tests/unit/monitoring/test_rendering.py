"""A node's metrics, and Prometheus's files."""

import json

import pytest
import yaml

from ansible_collections.gpufleet.llm.plugins.filter._monitoring import node_options
from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.watts import node_watts
from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.facility import Facility
from ansible_collections.gpufleet.llm.plugins.module_utils._model.facts import Node
from ansible_collections.gpufleet.llm.plugins.module_utils._model.fleet import Fleet
from ansible_collections.gpufleet.llm.plugins.module_utils._model.monitoring import Exporter, NodePower, Prometheus
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read
from ansible_collections.gpufleet.llm.plugins.module_utils._node.entry import handle
from ansible_collections.gpufleet.llm.plugins.module_utils._render import prometheus
from ansible_collections.gpufleet.llm.plugins.module_utils._render.node_metrics import node_metrics
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.limits.power import running_meter
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.plan import labelled
from tests.lab.site import snapshot
from tests.unit.plan.fleets import holding, node

SLICE = {"id": "A", "sharing": "shared", "memory_mib": 1024}


def test_the_nodes_watts_add_up_to_the_plans_account():
    shared = [holding("a-1", SLICE, cpus=2), holding("a-2", SLICE), holding("b-1", "B", watts=90)]
    facts = [
        node("L4", "L4", running=shared, labels={"site": "ams", "rack": "r1"}),
        node("A100", name="gpu2", running=[holding("theirs", "A", foreign=True)], cpu_power_w=700),
        node("A100", name="gpu3", running=[holding("c-1", "A")], cpu_power_w=20, labels={"site": "fra", "rack": "r1"}),
    ]
    facility = {
        "labels": {"gpu2": {"site": "ams", "rack": "r1"}},
        "budgets": [{"where": {"rack": "r1"}, "cap_w": "2kW", "other_w": 300}, {"where": {}, "cap_w": 9000}],
        "gpu_w": 200,
        "cpu_core_w": 7,
    }
    hosts = {it["name"]: {"gpufleet_labels": it.get("labels")} for it in facts}
    told, summed = node_options(facility, list(hosts), hosts), {}
    for it in facts:
        power = read(NodePower, told[it["name"]]["power"])
        for domain in power.domains:
            row = summed.setdefault(domain.name, {"limit_w": domain.limit_w})
            for kind, watts in node_watts(read(Node, it), power.facility).items():
                row[f"{kind}_w"] = row.get(f"{kind}_w", domain.overhead_w) + watts
    fleet = Fleet("prod", facility=read(Facility, facility))
    nodes = list(labelled(fleet, [read(Node, it) for it in facts]).values())
    report = running_meter(fleet.facility, nodes, None).report()
    names = ["the facility", "site ams, rack r1", "site fra, rack r1", "site ams", "site fra"]
    assert summed == {
        name: {key: it for key, it in row.items() if key[-2:] == "_w"} for name, row in zip(names, report)
    }


def test_a_server_has_its_backend_of_now_and_what_a_card_does_not_say_is_left_out():
    running = [holding("chat-1", "A", backend="gpu"), holding("theirs", "A", foreign=True)]
    facts = read(Node, node("L4", running=running, labels={"my.zone": 'a"b\\c\nd'}, read_at=1767000001))
    listed = [{"owner": "prod", "name": "chat-1", "status": "running", "healthy": True, "backend": "cpu"}]
    lines = node_metrics(facts, listed, {}, ()).splitlines()
    assert r'gpufleet_node_info{label_my_zone="a\"b\\c\nd"} 1' in lines
    assert "gpufleet_node_read_timestamp_seconds 1767000001" in lines
    assert [it for it in lines if it.startswith(("gpufleet_server_backend", "gpufleet_card_"))] == [
        'gpufleet_server_backend{fleet="prod",server="chat-1",replica_of="chat",backend="cpu"} 1',
        'gpufleet_card_healthy{card="A",model="L4"} 1',
        'gpufleet_card_memory_bytes{card="A",model="L4"} 24152899584',
    ]
    assert "theirs" not in "".join(lines)


@pytest.mark.parametrize(
    ("cls", "args", "key"),
    [
        (Exporter, {"bind": "0.0.0.0\nExecStartPre=/bin/true"}, "bind"),
        (Exporter, {"allow_from": ["any"]}, "allow_from[0]"),
        (Exporter, {"address": "gpu1:9100"}, "address"),
        (Prometheus, {"dir": "/etc/*"}, "dir"),
        (Prometheus, {"install": True, "alertmanagers": ["http://alerts:9093"]}, "alertmanagers[0]"),
        (Prometheus, {"alertmanagers": ["alerts:9093"]}, "alertmanagers"),
        (Prometheus, {"install": True, "service": "prometheus"}, "service"),
    ],
)
def test_a_wrong_setting_is_named(cls, args, key):
    with pytest.raises(SpecError) as raised:
        read(cls, args)
    assert [path for path, _ in raised.value.faults] == [key]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / 'a "b": #c 😀'


@pytest.fixture
def write(tmp_path, folder):
    def ask(*names, check=False, endpoint="10.0.0.1:11402", **args):
        nodes = [{"name": it, "endpoint": endpoint, "gateways": [f"{it}:11401"], "network_id": it} for it in names]
        args = {"dir": str(folder), "nodes": nodes, **args}
        return handle({"op": "prometheus", "settings": {"state_dir": str(tmp_path)}, "check": check, "args": args})

    return ask


def test_the_targets_of_a_node_that_was_not_read_stay_and_those_of_one_that_left_go(write, folder):
    assert write("a", "b", "c", check=True)["changed"]
    assert not folder.exists()
    assert write("a", "b", "c")["changed"]
    assert not write("a", keep=["b", "c"])["changed"]
    assert write(state="absent", keep=["a", "b"])["changed"]
    nodes, _, engines = yaml.safe_load((folder / prometheus.JOBS).read_text())["scrape_configs"]
    assert nodes["file_sd_configs"] == [{"files": [str(folder / prometheus.NODES)]}]
    assert [it["labels"]["node"] for it in json.loads((folder / prometheus.NODES).read_text())] == ["a", "b"]
    assert [it["url"] for it in engines["http_sd_configs"]] == ["http://a:11401/targets", "http://b:11401/targets"]
    assert [write(state="absent")["changed"] for _ in range(2)] == [True, False]
    assert not folder.exists()


def test_the_users_own_files_in_the_folder_are_left_alone(write, folder):
    folder.mkdir()
    for name in ("prometheus.yml", "rules.yml"):
        (folder / name).write_text("mine")
    before = snapshot(folder)
    assert [write("a")["changed"], write(state="absent")["changed"]] == [True, True]
    assert snapshot(folder) == before


def test_the_loopback_of_another_host_is_refused(write, folder):
    (error,) = write("a", endpoint="[::1]:11402")["errors"]
    assert error.startswith("a: its metrics listen on loopback")
    assert not folder.exists()
