"""The providers called as the engine calls them, on a real local node. It saves the seconds that each run costs."""

import sys

import pytest

from pulumi_gpufleet.fleet_provider import FleetProvider
from pulumi_gpufleet.providers import InstanceProvider
from tests.lab.site import processes_under
from tests.lab.sshd import free_port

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


def test_the_old_servers_go_first_only_when_that_makes_room(here):
    provider, props = InstanceProvider(), {"name": "chat", "owner": "prod", "node": here, "sku": SKU, "replicas": 2}
    olds = provider.create(props).outs

    def old_first(**change):
        return provider.diff("id", olds, {**props, **change}).delete_before_replace

    assert [old_first(name="talk", replicas=count) for count in (1, 3, 4)] == [False, True, False]
    assert old_first(owner="other")
    refused = provider.check({}, {**props, "replicas": 4}).failures
    assert [it.property for it in refused] == ["replicas"]


@pytest.mark.system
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
