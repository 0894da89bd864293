"""A node's check of the allocations that a plan has made. It takes each exactly, or refuses it."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .._model.allocation import Allocation
from .._model.facts import Node
from .devices import serves
from .node_state import NodeState, allocation_of, overlap, replaced_by
from .requests import PlacementRequest


def _mismatch(request: PlacementRequest, allocation: Allocation, state: NodeState) -> str | None:
    """How the allocation differs from what the server asks for."""
    server, foreign = request.server, replaced_by(request.server, state.node)
    if (allocation.cpus, allocation.memory_mib) != (server.cpus, server.memory):
        return "its cores and memory are not those of the spec"
    if len(allocation.member.nodes if allocation.member else [state.node]) != server.nodes:
        return "its members are not as many as nodes says"
    if not request.accepts(allocation.port):
        return f"it has no port in {request.ports}"
    if allocation.takes_over and foreign and allocation.takes_over != foreign.name:
        return f"the spec replaces {foreign.name}, not {allocation.takes_over}"
    for binding in allocation.devices:
        slot = state.slot_by_id.get(binding.id)
        if slot is None or slot.card.problem:
            return f"{binding.id} is {f'unusable ({slot.card.problem})' if slot else 'gone'}"
    if not any(serves(it.server.device_requests, allocation.devices, state.slot_by_id) for it in request.variants):
        return "its cards are not what devices asks for"
    return None


def refusals(
    owner: str,
    node: Node,
    planned: Mapping[str, tuple[PlacementRequest, Allocation]],
    leaving: Collection[str],
    beside: Collection[str],
) -> dict[str, str]:
    """Why, for each that is refused. They are checked together, so servers may swap what they hold.

    The servers in `leaving` are removed by the same orders, and those in `beside` start while the old ones run on.
    """
    refused: dict[str, str] = {}
    while True:
        # What is refused keeps all that it holds, which the others must then do without.
        state, olds = NodeState(node, owner), {}
        accepted = {name: pair for name, pair in planned.items() if name not in refused}
        for held in node.instances:
            if held.owner == owner and held.name in accepted and held.name not in beside:
                olds[held.name] = allocation_of(node, held)
                state.take(held.name, overlap(olds[held.name], accepted[held.name][1]))
            elif held.owner != owner or held.name not in leaving:
                state.hold(held)
        for request, allocation in accepted.values():
            state.take_over(request.server, allocation)
        for name, (request, allocation) in accepted.items():
            old = olds.get(name)
            if old:
                state.release(name, overlap(old, allocation))
            error = state.fits(allocation, old)
            if why := _mismatch(request, allocation, state) or (error.detail if error else None):
                refused[name] = f"{node.name} cannot take the planned allocation: {why}. Run again, for a new plan."
                if old or allocation.takes_over:
                    break
            else:
                state.take(name, allocation)
        else:
            return refused
