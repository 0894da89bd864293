"""What a later release has stored keeps its claims, and comes to no harm."""

import copy
import json
import sys
from pathlib import Path

import pytest

from ansible_collections.gpufleet.llm.plugins.filter.plan import FilterModule
from ansible_collections.gpufleet.llm.plugins.module_utils._node.entry import handle
from ansible_collections.gpufleet.llm.plugins.module_utils._node.runtimes.process import ProcessRuntime
from tests.lab.node import Node
from tests.lab.ports import free_port
from tests.lab.site import CARDS

LATER = {
    "an engine": lambda it: it["spec"].update(engine="later"),
    "a runtime": lambda it: it.update(runtime="quadlet"),
    "a sharing mode": lambda it: it["devices"][0].update(sharing="mps"),
    "a key of another type": lambda it: it["spec"].update(context={"most": 8192}),
    "devices of another shape": lambda it: it.update(devices={"GPU-a": "whole"}),
}


class NodeInProcess(Node):
    """Its servers are stopped, so they hold their claims and nothing runs."""

    def __init__(self, state):
        self.state, self.ledger = state, state / "ledger.json"
        engine_path = [str(Path(sys.executable).parent)]
        self.settings = {"runtime": "process", "state_dir": str(state), "gpus": CARDS, "engine_path": engine_path}

    def send(self, request):
        return json.dumps(handle(json.loads(request)))

    def stamp(self):
        (path,) = self.state.glob("servers/prod/later-1/*/stamp.json")
        return path

    def stored(self):
        return json.loads(self.ledger.read_text())

    def edit(self, change):
        data = self.stored()
        change(data)
        self.ledger.write_text(json.dumps(data))


def server(name, card, **more):
    return {"name": f"{name}-1", "state": "stopped", "devices": [{"id": f"GPU-{card}"}], **more}


@pytest.fixture
def node(tmp_path):
    made = NodeInProcess(tmp_path / "state")
    made.port = free_port()
    made.converge(server("later", "a", port=made.port, cpus=0.5, memory=64), server("plain", "b"))
    return made


def in_ledger(node, change, monkeypatch):
    node.edit(lambda data: change(data["instances"]["prod/later-1"]["good"]))


def in_stamp(node, change, monkeypatch):
    data = json.loads(node.stamp().read_text())
    change(data)
    node.stamp().write_text(json.dumps(data))
    node.ledger.unlink()


def in_runtime(node, change, monkeypatch):
    """As a container's label or a unit keeps it."""
    in_stamp(node, change, monkeypatch)
    kept = {node.stamp().parent.name: node.stamp().read_text()}
    monkeypatch.setattr(ProcessRuntime, "kept", lambda self: kept)
    node.stamp().unlink()


def assert_it_holds(node):
    workloads = {it["name"]: it for it in node.ask("facts")["facts"]["instances"] if it["owner"]}
    later = workloads["later-1"]
    assert (later["status"], later["port"], later["cpus"], later["memory_mib"]) == ("unknown", node.port, 0.5, 64)
    assert "its record cannot be read" in later["drift"][0]
    assert workloads["plain-1"]["status"] == "stopped"
    assert node.servers(status="unknown", card="4090")["later-1"]["drift"] == later["drift"]

    sliced = {"devices": [{"id": "GPU-a", "sharing": "shared", "memory": "1GiB"}]}
    assert "prod/later-1" in node.refused(server("new", "a", **sliced), owner="other")
    assert "prod/later-1" in node.refused(server("new", "c", port=node.port), owner="other")
    for refusal in (
        node.refused(server("later", "c")),
        node.refused(server("later", "a", state="absent")),
        node.refused(server("plain", "b"), prune=True),
        *node.ask("sync_devices", {"owner": "prod", "name": "later-1", "devices": "none"})["errors"],
    ):
        assert refusal.startswith("later-1 on gpu1: its record cannot be read")
    assert node.converge(server("plain", "c"))["changed"]
    assert not node.converge(server("plain", "c"))["changed"]


@pytest.mark.parametrize("change", LATER)
@pytest.mark.parametrize("where", [in_ledger, in_stamp, in_runtime])
def test_a_record_that_cannot_be_read_keeps_its_claims_and_is_left_as_it_is(node, where, change, monkeypatch):
    def found():
        entry = node.stored()["instances"].get("prod/later-1") if node.ledger.exists() else None
        return entry, [path.read_text() for path in node.state.glob("servers/prod/later-1/*/stamp.json")]

    where(node, LATER[change], monkeypatch)
    before = found()
    assert_it_holds(node)
    assert found() == before


@pytest.mark.parametrize("entry", ["moved", {"good": 7}, {"step": {"id": "1", "phase": "warming"}}])
def test_an_entry_that_says_nothing_has_the_claims_of_its_server(node, entry):
    node.edit(lambda data: data["instances"].update({"prod/later-1": entry}))
    assert_it_holds(node)
    assert node.stored()["instances"]["prod/later-1"] == entry


def test_a_step_in_a_new_phase_is_not_undone_and_holds_both_its_cards(node):
    def begin(data):
        entry = data["instances"]["prod/later-1"]
        new = {**entry["good"], "generation": "z", "devices": [{"id": "GPU-c"}]}
        entry["step"] = {"id": "z", "phase": "warming", "new": new}

    node.edit(begin)
    before = node.stored()
    for card in "ac":
        assert "later-1" in node.refused(server("plain", card))
    assert node.stored() == before


def test_no_data_is_deleted_beside_a_record_that_cannot_be_read(node, monkeypatch):
    in_ledger(node, LATER["an engine"], monkeypatch)
    copied = node.state / "uploads" / "model"
    copied.mkdir()
    answer = node.converge(server("plain", "b", state="absent", purge=True), clean=True)
    assert "prod/later-1 cannot be read" in answer["warnings"][0]
    assert copied.exists()
    assert list(node.servers()) == ["later-1"]


def test_unknown_keys_are_written_back_also_after_a_change_that_failed(node):
    def extend(data):
        data["written_by"] = "0.9"
        good = data["instances"]["prod/later-1"]["good"]
        data["instances"]["prod/later-1"]["history"] = []
        good.update(rank=1)
        good["spec"].update(keep_alive=None)
        good["devices"][0].update(cores=50)

    node.edit(extend)
    before = copy.deepcopy(node.stored())
    node.converge(server("plain", "c"))
    (node.state / "broken.gguf").write_text("no model")
    node.refused(server("later", "a", models=[{"name": "m", "from": str(node.state / "broken.gguf")}]))
    after = node.stored()
    assert (after["written_by"], after["instances"]["prod/later-1"]) == ("0.9", before["instances"]["prod/later-1"])


@pytest.mark.parametrize("written", ["models/huggingface", "/models/./huggingface/", "link"])
def test_clean_keeps_a_model_that_a_server_reaches_by_another_path(node, written):
    store = node.state / "models" / "huggingface"
    used, unused = (store / f"models--lab--{name}" for name in ("m", "other"))
    for repository in (used, unused):
        for name in (
            "refs/main",
            ".gpufleet",
            f"snapshots/{'a' * 40}/config.json",
            f"snapshots/{'a' * 40}/m.safetensors",
        ):
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            (repository / name).write_text("a" * 40)
    (node.state / "link").symlink_to(store)
    keys = {"engine": "vllm", "executable": "/bin/true", "state": "stopped", "models": ["lab/m"]}
    node.converge({"name": "a-1", **keys, "models_dir": f"{node.state}/{written}"}, clean=True)
    assert (used.exists(), unused.exists()) == (True, False)


def test_a_plan_goes_around_a_record_that_cannot_be_read(node, monkeypatch):
    in_ledger(node, LATER["an engine"], monkeypatch)
    spec = {"name": "other", "skus": {"s": {"devices": [{}]}}, "instances": {"new": {"sku": "s", "replicas": 2}}}
    plan = FilterModule().filters()["plan"](spec, [node.ask("facts")["facts"]])
    assert ([it["devices"][0]["id"] for it in plan["placed"].values()], len(plan["unplaced"])) == (["GPU-c"], 1)
