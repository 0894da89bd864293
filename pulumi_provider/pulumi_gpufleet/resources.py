"""The resources that a program declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, Unpack

from pulumi import Output, ResourceOptions, RunError, dynamic

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import keys_of, read

from .args import InstanceArgs, NodeArgs, SkuArgs
from .arguments import default_owner, documented, inputs_of
from .inputs import InstanceInputs, NodeInputs, SkuInputs
from .inventory import inventory_of
from .providers import InstanceProvider, NodeProvider, SkuProvider


def exported_inventory(nodes: Sequence[Node]) -> Output[dict[str, Any]]:
    def build(known: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        try:
            return inventory_of(read(NodeInputs, inputs) for inputs in known)
        except SpecError:  # the node's own check says what is wrong
            return {}

    secret = {name for name, it in keys_of(NodeInputs).items() if it.secret}
    public = [{name: it for name, it in node.inputs.items() if name not in secret} for node in nodes]
    return Output.from_input(public).apply(build)


@documented(NodeInputs, without=("name", "server"))
class Node(dynamic.Resource, module="gpufleet", name="Node"):
    """A machine, reached with your own OpenSSH (`host`) or directly (`local=True`)."""

    cards: Output[list[dict[str, Any]]]
    """Its cards, each with id, vendor, model and memory_mib."""
    cpus: Output[float]
    """Its cores."""
    memory_mib: Output[float]
    """Its memory."""

    def __init__(self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[NodeArgs]) -> None:
        self.inputs = {"name": resource_name, **inputs_of(NodeInputs, args)}
        super().__init__(NodeProvider(), resource_name, {**dict.fromkeys(NodeProvider.OUTPUTS), **self.inputs}, opts)

    @cached_property
    def inventory(self) -> Output[dict[str, Any]]:
        """An Ansible inventory of this node."""
        return exported_inventory([self])


class HasNode(Protocol):
    node: Node


def node_of(given: Node | HasNode, user: str) -> Node:
    node = getattr(given, "node", given)
    if not isinstance(node, Node):
        raise RunError(f"{user}: expected a Node or an OpenStackNode, got {type(given).__name__}.")
    return node


@documented(SkuInputs, without=("name",))
class Sku(dynamic.Resource, module="gpufleet", name="Sku"):
    """What a server runs and needs. Editing it updates its instances in place."""

    def __init__(self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[SkuArgs]) -> None:
        self.inputs = {"name": resource_name, **inputs_of(SkuInputs, args)}
        super().__init__(SkuProvider(), resource_name, dict(self.inputs), opts)


@documented(InstanceInputs, without=("copied",))
class Instance(dynamic.Resource, module="gpufleet", name="Instance"):
    """Servers of a SKU on a node, named NAME-1, NAME-2 and so on. The singular outputs are the first one's."""

    url: Output[str]
    """Where it listens. A loopback URL on another machine needs `tunnel`."""
    urls: Output[list[str]]
    """The URL of every replica."""
    cards: Output[list[str]]
    """The ids of its cards."""
    backend: Output[str]
    """gpu, partial, cpu or unknown, as last verified."""
    status: Output[str]
    """running, stopped, dead or absent, as last read."""
    tunnel: Output[str | None]
    """The ssh command that makes a loopback URL work from here."""
    servers: Output[list[dict[str, Any]]]
    """Every replica, with name, status, drift, url, port, devices, backend and runtime."""

    def __init__(
        self,
        resource_name: str,
        opts: ResourceOptions | None = None,
        *,
        node: Node | HasNode,
        sku: Sku | SkuArgs,
        **args: Unpack[InstanceArgs],
    ) -> None:
        machine = node_of(node, f"{resource_name}: node")
        # Their inputs, not their outputs: those are unknown in a preview whenever they change.
        inputs = {
            **dict.fromkeys(InstanceProvider.OUTPUTS),
            "name": resource_name,
            "owner": default_owner(),
            **inputs_of(InstanceInputs, args),
            "node": machine.inputs,
            "sku": sku.inputs if isinstance(sku, Sku) else inputs_of(SkuInputs, sku),
        }
        after = ResourceOptions(depends_on=[machine, sku] if isinstance(sku, Sku) else [machine])
        super().__init__(InstanceProvider(), resource_name, inputs, ResourceOptions.merge(opts, after))
