"""The allocator of a whole fleet: with selectors, budgets and pools, and with hosts that share a loopback."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from ...module_utils._allocate.allocator import Allocator, Replica
from ...module_utils._allocate.fit_errors import FitError
from ...module_utils._allocate.node_state import NodeState
from ...module_utils._allocate.ports import PortTable
from ...module_utils._allocate.requests import NodeSelector, PlacementRequest
from ...module_utils._model.allocation import Allocation
from ...module_utils._model.cards import Gpu
from ...module_utils._model.facts import Node
from ...module_utils._model.instance import split_replica
from .limits.account import LimitAccount


def loopback_of(node: Node) -> object:
    return node.network_id or (node.name,)


def empty_states(owner: str, nodes: Iterable[Node]) -> dict[str, NodeState]:
    """Of the nodes that could be read."""
    read = [node for node in nodes if node.reachable]
    loopbacks: dict[object, list[Node]] = defaultdict(list)
    for node in read:
        loopbacks[loopback_of(node)].append(node)
    ports = {loopback: PortTable(sharing) for loopback, sharing in loopbacks.items()}
    return {node.name: NodeState(node, owner, ports[loopback_of(node)]) for node in read}


class FleetAllocator(Allocator):
    may_mix = False

    def __init__(
        self,
        owner: str,
        requests: Sequence[PlacementRequest],
        nodes: Sequence[Node],
        staying: Mapping[str, Replica],
        leaving: Collection[tuple[str, str]],
        limits: LimitAccount | None,
    ) -> None:
        super().__init__(owner, requests, empty_states(owner, nodes), staying, leaving)
        self.limits = limits
        self.nodes_of: dict[str, list[str]] = defaultdict(list)  # by instance, the node of each allocated replica

    def selectors(self) -> Mapping[str, frozenset[NodeSelector]]:
        having: dict[tuple[str, str], set[str]] = defaultdict(set)
        for name, state in self.node_states.items():
            for label in state.node.labels.items():
                having[label].add(name)
        found: dict[str, list[NodeSelector]] = {name: [] for name in self.node_states}
        everywhere = set(found)
        for selector in {request.selector for request in self.requests}:
            names = everywhere & {selector.node} if selector.node else everywhere
            for name in names.intersection(*(having[label] for label in selector.labels)):
                found[name].append(selector)
        return {name: frozenset(here) for name, here in found.items()}

    def admit(
        self, request: PlacementRequest, node: str, cards: tuple[Gpu, ...], old: Replica | None, *, grows: bool
    ) -> FitError | None:
        if self.limits is None:
            return None
        if old:
            return self.limits.update(request, old, cards, grows=grows)
        error = self.limits.refuse(request, node, cards)
        if error is None:
            self.limits.take(request, node, cards)
        return error

    def record(self, request: PlacementRequest, allocation: Allocation) -> None:
        super().record(request, allocation)
        self.nodes_of[split_replica(request.name)[0]].append(allocation.node)
