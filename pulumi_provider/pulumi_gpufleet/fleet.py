"""The resource that plans over many nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

from pulumi import Output, ResourceOptions, RunError, dynamic

from .args import FleetArgs
from .arguments import default_owner, documented, inputs_of
from .fleet_provider import FleetInputs, FleetProvider
from .resources import HasNode, Node, Sku, exported_inventory, node_of


def _keys_of(sku: Any) -> Any:
    return {name: it for name, it in sku.inputs.items() if name != "name"} if isinstance(sku, Sku) else sku


@documented(FleetInputs, without=("copied",))
class Fleet(dynamic.Resource, module="gpufleet", name="Fleet"):
    """The planner over many nodes. Its arguments are the keys of the spec that `gpufleet.llm.deploy` takes."""

    servers: Output[list[dict[str, Any]]]
    """Every server, with name, node, status, drift, url, port, devices, backend and runtime."""
    urls: Output[dict[str, str]]
    """By server, where it listens."""
    tunnels: Output[dict[str, str]]
    """By server, the ssh command that makes its loopback URL work from here."""
    gateway_urls: Output[dict[str, str]]
    """By node, where its gateway listens."""
    cards: Output[dict[str, list[str]]]
    """By server, the ids of its cards."""
    cost: Output[dict[str, Any]]
    """The plan's cost, by its pools' prices."""
    problems: Output[list[str]]
    """What the last rollout could not do. Any fails the run."""

    def __init__(
        self,
        resource_name: str,
        opts: ResourceOptions | None = None,
        *,
        nodes: Sequence[Node | HasNode],
        **spec: Unpack[FleetArgs],
    ) -> None:
        self._machines = [node_of(node, f"{resource_name}: nodes") for node in nodes]
        by_name = {node.inputs["name"]: node.inputs for node in self._machines}
        if len(by_name) < len(self._machines):
            raise RunError(f"{resource_name}: nodes: two have the same name. List each node once.")
        if isinstance(skus := spec.get("skus"), Mapping):
            spec["skus"] = {name: _keys_of(sku) for name, sku in skus.items()}
        inputs = {
            **dict.fromkeys(FleetProvider.OUTPUTS),
            "name": default_owner(resource_name),
            **inputs_of(FleetInputs, spec),
            "nodes": by_name,
        }
        self._owner = inputs["name"]
        after = ResourceOptions(depends_on=list(self._machines))
        super().__init__(FleetProvider(), resource_name, inputs, ResourceOptions.merge(opts, after))

        def fail_for(problems: Sequence[str] | None) -> None:
            if problems:
                raise RunError("\n".join([f"The fleet {resource_name} has not converged:", *problems]))

        converged = self.problems.apply(fail_for)
        for name in FleetProvider.OUTPUTS:  # so that nothing is built on a rollout that has failed
            setattr(self, name, Output.all(converged, getattr(self, name)).apply(lambda both: both[1]))

    @cached_property
    def gateway_url(self) -> Output[str | None]:
        """Where the first gateway listens."""
        return self.gateway_urls.apply(lambda urls: next(iter((urls or {}).values()), None))

    @cached_property
    def inventory(self) -> Output[dict[str, Any]]:
        """An Ansible inventory of its nodes, on which the gateway role needs no more variables."""

        def named(known: Sequence[Any]) -> dict[str, Any]:
            inventory, owner = known
            return inventory and {"all": {**inventory["all"], "vars": {"gateway_owner": owner}}}

        return Output.all(exported_inventory(self._machines), self._owner).apply(named)
