"""Seating servers one at a time, exactly. A node rechecks its orders with this, and a plan keeps what runs with it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._model.allocation import Allocation
from .._model.cards import Binding
from .._model.facts import Node, Workload
from .._model.instance import split_replica
from .._model.requests import SLICED
from .._model.schema import evolve
from .devices import diff_devices
from .fit_errors import FitError, summarise
from .node_state import NodeState
from .requests import PlacementRequest
from .scarcity import Scarcity


@dataclass(frozen=True)
class Replica:
    """A server that exists."""

    node: Node
    workload: Workload


def replicas_of(owner: str, nodes: Iterable[Node]) -> list[Replica]:
    return [Replica(node, held) for node in nodes if node.reachable for held in node.instances if held.owner == owner]


class Allocator:
    """The account of all nodes. What `staying` and `leaving` hold is planned anew; all else stays taken."""

    def __init__(
        self,
        owner: str,
        requests: Sequence[PlacementRequest],
        nodes: Sequence[Node],
        staying: Mapping[str, Replica],
        leaving: Collection[tuple[str, str]],
        *,
        limits: Any = None,
        may_mix: bool = True,
    ) -> None:
        self.staying, self.limits, self.may_mix = staying, limits, may_mix
        self.node_states = {node.name: NodeState(node, owner) for node in nodes if node.reachable}
        self.scarcity = Scarcity(self.node_states, requests)
        self.allocations: dict[str, Allocation] = {}
        self.chosen: dict[str, PlacementRequest] = {}  # the variant that each allocation is for
        self.unplaced: dict[str, str] = {}
        self.cannot_stay: dict[str, FitError] = {}
        self._retained: dict[str, Allocation] = {}
        replanned = {(replica.node.name, name) for name, replica in staying.items()}
        for node_state in self.node_states.values():
            for workload in node_state.node.instances:
                where = (node_state.node.name, workload.name)
                if workload.owner != owner or (where not in replanned and where not in leaving):
                    node_state.hold(workload)

    def retain(self, requests: Sequence[PlacementRequest]) -> list[PlacementRequest]:
        """Let everything keep what still serves it, so that no change can take it away. Returns the unseated."""
        waiting = [request for request in requests if not (request.name in self.staying and self._keep(request))]
        if changing := [request for request in waiting if request.name in self.staying]:
            self.scarcity.weigh(requests, ())
        for request in changing:
            replica = self.staying[request.name]
            node_state, likeliest = self.node_states[replica.node.name], _nearest_first(request, replica.workload)[0]
            self._retained[request.name] = node_state.retained(
                likeliest, replica.workload, self.scarcity.pressures(replica.node.name)
            )
            node_state.take(request.name, self._retained[request.name])
        if waiting:
            self.scarcity.weigh(self.chosen.values(), waiting)
        return waiting

    def _keep(self, request: PlacementRequest) -> bool:
        """Seat a server that has all it needs."""
        replica = self.staying[request.name]
        old, node_state = replica.workload, self.node_states[replica.node.name]
        request = _nearest_first(request, old)[0]
        server = request.server
        if server.cpus > old.cpus or server.memory > old.memory_mib or server.replaces:
            return False
        if not self.scarcity.is_served(request, replica.node.name, old.devices):
            return False
        if server.port is not None and not (old.port and old.port in server.port):
            return False
        if request.planned_port not in (None, old.port):
            return False
        devices = node_state.as_bound_now(old.devices)
        allocation = Allocation(replica.node.name, server.cpus, server.memory, devices, old.port)
        if self.limits and self.limits.update(request, replica, node_state.cards_of(devices), grows=False):
            return False
        self.assign(request, allocation)
        return True

    def assign(self, request: PlacementRequest, allocation: Allocation) -> None:
        self.allocations[request.name], self.chosen[request.name] = allocation, request
        self.node_states[allocation.node].take(request.name, allocation)

    def fit(self, request: PlacementRequest, node: str, old: Workload | None = None) -> Allocation | FitError:
        return self.node_states[node].fit(request, old, self.scarcity.pressures(node), may_mix=self.may_mix)

    def update(self, request: PlacementRequest, replica: Replica, kept: Collection[Binding]) -> FitError | None:
        """Seat a server where it runs, if it fits. The room must not count what it holds.

        Of its bindings only `kept` were set aside for it. Others may have been given away.
        """
        old, node_state, errors = replica.workload, self.node_states[replica.node.name], []
        still = evolve(old, devices=tuple(it for it in old.devices if it in kept or node_state.has_room_for(it)))
        for variant in _nearest_first(request, old):
            fit = self.fit(variant, replica.node.name, still)
            if isinstance(fit, Allocation) and self.limits:
                grows = fit.cpus > old.cpus or bool(diff_devices(old.devices, fit.devices).attach)
                fit = self.limits.update(variant, replica, node_state.cards_of(fit.devices), grows=grows) or fit
            if isinstance(fit, Allocation):
                self.assign(variant, fit)
                return None
            errors.append(fit)
        return min(errors, key=lambda error: error.distance)

    def stay(self, request: PlacementRequest) -> None:
        replica, retained = self.staying[request.name], self._retained[request.name]
        self.node_states[replica.node.name].release(request.name, retained)
        if error := self.update(request, replica, retained.devices):
            self.cannot_stay[request.name] = error
            self.node_states[replica.node.name].take(request.name, retained)

    def allocate_on(self, request: PlacementRequest, node: str) -> FitError | None:
        """Seat a server that is new to the node, if it fits."""
        errors = []
        for variant in request.variants:
            fit = self.fit(variant, node)
            if isinstance(fit, Allocation) and self.limits:
                cards = self.node_states[node].cards_of(fit.devices)
                fit = self.limits.refuse(variant, node, cards) or fit
                if isinstance(fit, Allocation):
                    self.limits.take(variant, node, cards)
            if isinstance(fit, Allocation):
                self.assign(variant, fit)
                return None
            errors.append(fit)
        return min(errors, key=lambda error: error.distance)

    def takes_more(self, request: PlacementRequest) -> bool:
        kept, server = self._retained.get(request.name), request.server
        return not kept or kept.cpus < server.cpus or len(kept.devices) < sum(it.count for it in server.device_requests)

    def urgency(self, request: PlacementRequest) -> tuple[object, ...]:
        """What exists; then what has the fewest choices; then the largest."""
        server, request_class = request.server, self.scarcity.request_class(request)
        return (
            request.name not in self.staying,
            request_class.choices,
            all(device.sharing in SLICED for device in server.device_requests),
            -request_class.size,
            -server.memory,
            -server.cpus,
            split_replica(request.name),
        )


def _nearest_first(request: PlacementRequest, old: Workload) -> Sequence[PlacementRequest]:
    """A server keeps its number of cards while they hold its models."""
    if not request.fallbacks:
        return (request,)
    return sorted(
        request.variants, key=lambda it: sum(each.count for each in it.server.device_requests) != len(old.devices)
    )


def allocate_on_node(
    owner: str,
    requests: Sequence[PlacementRequest],
    node: Node,
    leaving: Collection[tuple[str, str]],
    beside: Collection[str],
) -> Allocator:
    """The servers in `beside` get an allocation of their own, and what they hold stays taken."""
    requests = sorted(requests, key=lambda request: split_replica(request.name))
    names = {request.name for request in requests}.difference(beside)
    current = {
        replica.workload.name: replica for replica in replicas_of(owner, [node]) if replica.workload.name in names
    }
    stuck: dict[str, FitError] = {}
    while True:
        # What cannot stay keeps all that it holds, which the others must then do without.
        staying = {name: replica for name, replica in current.items() if name not in stuck}
        allocator = Allocator(owner, requests, [node], staying, leaving)
        for request in sorted(allocator.retain(requests), key=allocator.urgency):
            if request.name in staying:
                allocator.stay(request)
            elif error := stuck.get(request.name) or allocator.allocate_on(request, node.name):
                allocator.unplaced[request.name] = summarise([(error, 1)])
        if not allocator.cannot_stay:
            return allocator
        stuck.update(allocator.cannot_stay)
