import pickle

import pytest

import pulumi_gpufleet as gpufleet
from ansible_collections.gpufleet.llm.plugins.module_utils._model import requests
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import keys_of
from pulumi_gpufleet import inputs, providers


@pytest.mark.parametrize(
    ("typed", "model", "filled_in"),
    [
        (gpufleet.DeviceArgs, requests.DeviceRequest, set()),
        (gpufleet.ModelArgs, requests.Model, set()),
        (gpufleet.VolumeArgs, requests.Volume, set()),
        (gpufleet.HostPathArgs, requests.HostPath, set()),
        (gpufleet.NodeArgs, inputs.NodeInputs, {"name"}),
        (gpufleet.SkuArgs, inputs.SkuInputs, {"name"}),
        (gpufleet.InstanceArgs, inputs.InstanceInputs, {"node", "sku", "copied"}),
    ],
)
def test_the_typed_arguments_are_the_models_keys(typed, model, filled_in):
    assert {name.rstrip("_") for name in typed.__annotations__} == keys_of(model).keys() - filled_in


@pytest.mark.parametrize("name", ["NodeProvider", "SkuProvider", "InstanceProvider"])
def test_the_class_paths_in_users_state_still_load(name):
    assert pickle.loads(f"cpulumi_gpufleet.providers\n{name}\n.".encode()) is getattr(providers, name)


def test_only_another_ledger_or_name_replaces_an_instance():
    node = {"name": "gpu1", "host": "a.example.org", "become": True}
    olds = {"name": "chat", "owner": "prod", "node": node, "sku": {}, "servers": []}

    def replaces(**change):
        return providers.InstanceProvider().diff("id", olds, {**olds, **change}).replaces

    assert replaces(sku={"context": 1.0}, node={**node, "user": "ops", "runtime": "docker"}) == []
    assert replaces(node={**node, "host": "b.example.org"}) == replaces(node={**node, "become": False}) == ["node"]
    assert replaces(name="talk") == ["name"]
