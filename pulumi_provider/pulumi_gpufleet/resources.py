"""The resources that a program declares."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Unpack

import pulumi
from pulumi import Output, ResourceOptions, dynamic

from ansible_collections.gpufleet.llm.plugins.module_utils._model import server
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import keys_of

from .args import InstanceArgs, NodeArgs, SkuArgs
from .providers import InstanceProvider, NodeProvider, SkuProvider

_SECRET_KEYS = frozenset(name for name, key in keys_of(server.Server).items() if key.secret)


def _spelt_as_in_the_spec(model: Any) -> Any:
    return {name.rstrip("_"): value for name, value in model.items()} if isinstance(model, Mapping) else model


def _inputs(args: Mapping[str, Any]) -> dict[str, Any]:
    """Secrets are marked here, so that they are safe in state whether or not the program remembers to."""
    inputs = {name: value for name, value in args.items() if value is not None}
    if isinstance(inputs.get("models"), (list, tuple)):
        inputs["models"] = [_spelt_as_in_the_spec(model) for model in inputs["models"]]
    return {name: Output.secret(value) if name in _SECRET_KEYS else value for name, value in inputs.items()}


class Node(dynamic.Resource, module="gpufleet", name="Node"):
    """A machine, reached with your own OpenSSH (`host`) or directly (`local=True`). Nothing is installed on it."""

    cards: Output[list[dict[str, Any]]]
    cpus: Output[float]
    memory_mib: Output[float]

    def __init__(self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[NodeArgs]) -> None:
        self.inputs = {"name": resource_name, **_inputs(args)}
        super().__init__(NodeProvider(), resource_name, {**dict.fromkeys(NodeProvider.OUTPUTS), **self.inputs}, opts)


class Sku(dynamic.Resource, module="gpufleet", name="Sku"):
    """What a server runs and needs. Editing it updates its instances in place."""

    def __init__(self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[SkuArgs]) -> None:
        self.inputs = {"name": resource_name, **_inputs(args)}
        super().__init__(SkuProvider(), resource_name, dict(self.inputs), opts)


class Instance(dynamic.Resource, module="gpufleet", name="Instance"):
    """Servers of a SKU on a node, named NAME-1, NAME-2 and so on. The singular outputs are the first one's."""

    url: Output[str]
    urls: Output[list[str]]
    cards: Output[list[str]]
    backend: Output[str]
    status: Output[str]
    tunnel: Output[str | None]
    servers: Output[list[dict[str, Any]]]

    def __init__(
        self,
        resource_name: str,
        opts: ResourceOptions | None = None,
        *,
        node: Node,
        sku: Sku | SkuArgs,
        **args: Unpack[InstanceArgs],
    ) -> None:
        # Their inputs, not their outputs: those are unknown in a preview whenever they change.
        inputs = {
            **dict.fromkeys(InstanceProvider.OUTPUTS),
            "name": resource_name,
            "owner": re.sub(r"[^A-Za-z0-9_.-]", "-", f"{pulumi.get_project()}.{pulumi.get_stack()}"),
            **_inputs(args),
            "node": node.inputs,
            "sku": sku.inputs if isinstance(sku, Sku) else _inputs(sku),
        }
        after = ResourceOptions(depends_on=[node, sku] if isinstance(sku, Sku) else [node])
        super().__init__(InstanceProvider(), resource_name, inputs, ResourceOptions.merge(opts, after))
