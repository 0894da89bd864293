"""The providers called as the engine calls them, on a real local node. It saves the seconds that each run costs."""

import shutil
import sys
from pathlib import Path

import pytest

from pulumi_gpufleet.fleet_provider import FleetProvider
from pulumi_gpufleet.providers import InstanceProvider
from tests.lab.ports import free_port
from tests.lab.site import processes_under

SKU = {"devices": [{}], "require_gpu": False}


@pytest.fixture
def here(site, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", site.env["XDG_CACHE_HOME"])
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)  # a provider that fails shortens them
    return {"name": "gpu1", "local": True, **site.settings}


def test_a_create_that_fails_leaves_nothing_behind(site, here):
    with pytest.raises(RuntimeError, match="chat-4"):
        InstanceProvider().create({"name": "chat", "owner": "prod", "node": here, "sku": SKU, "replicas": 4})
    assert processes_under(site.folder) == []


def test_a_rename_on_a_full_node_purges_nothing_and_a_failed_one_keeps_the_old_server(site, node, here, ggufs):
    source = Path(shutil.copy(ggufs[0], site.folder))
    sku = {**SKU, "devices": [{"count": 3}], "models": [{"name": "tiny", "from": str(source)}]}
    provider, props = InstanceProvider(), {"name": "chat", "owner": "prod", "node": here, "sku": sku, "purge": True}
    state = provider.create(props).outs
    source.unlink()
    for change in ({"name": "talk"}, {"owner": "other"}):
        before, props = (props["owner"], f"{props['name']}-1"), {**props, **change}
        assert not provider.diff("id", state, props).replaces
        with pytest.raises(RuntimeError, match="fell back to the CPU"):
            provider.update("id", state, {**props, "sku": {**sku, "require_gpu": True}})
        assert [(it["owner"], it["name"], it["status"]) for it in node.servers().values()] == [(*before, "running")]
        state = provider.update("id", state, props).outs
        (server,) = node.servers().values()
        assert (server["owner"], server["name"]) == (props["owner"], "talk-1")
        assert node.answer(server)
    assert [it.property for it in provider.check({}, {**props, "replicas": 2}).failures] == ["replicas"]

    idle = provider.create({**props, "name": "idle", "replicas": 0}).outs
    provider.delete("id", state)
    assert list(site.state.glob("models/ollama/blobs/*")), "an instance with no replicas still names it"
    provider.delete("id", idle)
    assert not list(site.state.glob("models/ollama/blobs/*"))


@pytest.mark.system
def test_a_fleet_keeps_its_gateway_routed_and_repairs_drift(node, here):
    provider = FleetProvider()
    spec = {
        "name": "prod",
        "nodes": {"gpu1": here},
        "skus": {"s": SKU},
        "instances": {"chat": {"sku": "s", "replicas": 2}},
    }
    gateway = {"owner": "prod", "port": free_port()}

    def routed():
        return [route["name"] for route in node.ask("facts")["facts"]["gateways"][0]["routes"]]

    assert node.ask("gateway", gateway)["errors"] == []
    try:
        state = provider.create(spec).outs
        assert (state["problems"], routed()) == ([], ["chat-1", "chat-2"])
        assert provider.read("id", state).outs == state
        assert provider.diff("id", state, {**spec, "name": "other"}).delete_before_replace

        node.kill(node.servers()["chat-2"])
        state = provider.read("id", state).outs
        assert state["pending"][0] == "update chat-2 on gpu1: it is not running"
        assert provider.diff("id", state, spec).changes
        state = provider.update("id", state, spec).outs
        assert [it["status"] for it in state["servers"]] == ["running"] * 2

        provider.delete("id", state)
        assert (node.servers(), routed()) == ({}, [])
    finally:
        node.ask("gateway", {**gateway, "state": "absent"})
