import pickle
import sys

import pytest
from pulumi import dynamic
from pulumi.runtime.rpc import UNKNOWN

import pulumi_gpufleet as gpufleet
from ansible_collections.gpufleet.llm.plugins.module_utils._model import fleet, requests
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import keys_of
from pulumi_gpufleet import inputs, openstack_inputs, providers
from pulumi_gpufleet.fleet_provider import FleetProvider
from pulumi_gpufleet.openstack_providers import ChoiceProvider


@pytest.mark.parametrize(
    ("typed", "model", "filled_in"),
    [
        (gpufleet.DeviceArgs, requests.DeviceRequest, set()),
        (gpufleet.ModelArgs, requests.Model, set()),
        (gpufleet.VolumeArgs, requests.Volume, set()),
        (gpufleet.HostPathArgs, requests.HostPath, set()),
        (gpufleet.NodeArgs, inputs.NodeInputs, {"name", "server"}),
        (gpufleet.FleetArgs, fleet.Fleet, set()),
        (gpufleet.FleetInstanceArgs, fleet.Instance, set()),
        (gpufleet.SkuArgs, inputs.SkuInputs, {"name"}),
        (gpufleet.InstanceArgs, inputs.InstanceInputs, {"node", "sku", "copied"}),
    ],
)
def test_the_typed_arguments_are_the_models_keys(typed, model, filled_in):
    assert {name.rstrip("_") for name in typed.__annotations__} == keys_of(model).keys() - filled_in


def test_an_openstack_node_takes_a_nodes_arguments_but_those_that_say_where_it_is():
    passed_on = gpufleet.NodeArgs.__annotations__.keys() - {"host", "local", "host_key", "model_volume"}
    assert (
        gpufleet.OpenStackNodeArgs.__annotations__.keys()
        == passed_on | keys_of(openstack_inputs.OpenStackInputs).keys()
    )


def test_help_shows_each_argument():
    assert ":param become: Run as root" in gpufleet.Node.__doc__
    assert ":param prune: " in gpufleet.Fleet.__doc__


@pytest.mark.parametrize(
    "path",
    [
        *("providers.NodeProvider", "providers.SkuProvider", "providers.InstanceProvider"),
        *("fleet_provider.FleetProvider", "openstack_providers.ChoiceProvider", "openstack_providers.HostKeyProvider"),
    ],
)
def test_the_class_paths_in_users_state_still_load(path):
    module, name = path.split(".")
    assert issubclass(pickle.loads(f"cpulumi_gpufleet.{module}\n{name}\n.".encode()), dynamic.ResourceProvider)


# Shelved, so that no provider call contacts it.
NODE = {"name": "gpu1", "host": "a.example.org", "become": True, "state": "shelved"}
OLDS = {"name": "chat", "owner": "prod", "node": NODE, "sku": {"memory": "1GiB"}, "servers": [], "token": "0a"}


def diff(olds=OLDS, **change):
    return providers.InstanceProvider().diff("id", olds, {**olds, **change})


def test_only_another_ledger_replaces_an_instance():
    assert diff(sku={"context": 1.0}, node={**NODE, "user": "ops", "runtime": "docker"}).replaces == []
    for moved in ({"host": "b.example.org"}, {"become": False}, {"host": UNKNOWN}, {"server": {"id": UNKNOWN}}):
        assert diff(node={**NODE, **moved}).replaces == ["node"]
    assert (diff(name="talk").changes, diff(name="talk").replaces) == (True, [])


def test_a_servers_successor_updates_its_instances_in_place():
    olds = {**OLDS, "node": {**NODE, "server": {"id": "1"}}}
    for node in (UNKNOWN, {**NODE, "host": UNKNOWN, "server": {"id": UNKNOWN}}, {**NODE, "server": {"id": "2"}}):
        assert (diff(olds, node=node).changes, diff(olds, node=node).replaces) == (True, [])


def test_a_default_or_another_spelling_is_no_change():
    assert not diff(resources={}, replicas=1.0, sku={"memory": "1024 MiB"}, node={**NODE, "setup": False}).changes
    assert diff(replicas=2.0).changes


def faults(provider, news):
    return [failure.property for failure in provider.check({}, news).failures]


def test_faults_show_while_other_values_are_still_unknown():
    sku = {"modles": [], "context": "many", "devices": UNKNOWN, "require_gpu": True}
    sku["models"] = [{"name": "a", "from": UNKNOWN, "copy": True}]
    news = {"name": "chat", "owner": "prod", "node": {**NODE, "host": UNKNOWN}, "sku": sku, "env": {"A": UNKNOWN}}
    assert faults(providers.InstanceProvider(), news) == ["sku.modles", "sku.context"]
    spec = {
        "name": "prod",
        "nodes": {"gpu1": news["node"]},
        "skus": {"s": {}},
        "instances": {"a": "t", "b": {"sku": UNKNOWN}},
    }
    assert faults(FleetProvider(), spec) == ["instances.a.sku"]


def test_a_missing_extra_is_named(monkeypatch):
    for module in ("ansible_runner", "openstack"):
        monkeypatch.setitem(sys.modules, module, None)
    (setup,) = providers.NodeProvider().check({}, {**NODE, "setup": True}).failures
    (cloud,) = ChoiceProvider().check({}, {}).failures
    assert (setup.property, cloud.property) == ("setup", "cloud")
    assert 'pip install "gpufleet[setup]"' in setup.reason
    assert 'pip install "gpufleet[openstack]"' in cloud.reason
