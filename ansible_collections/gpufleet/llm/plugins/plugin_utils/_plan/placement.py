"""Choosing a node, cards and a port for every server of a fleet."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...module_utils._allocate.allocator import Allocator, Replica, replicas_of
from ...module_utils._allocate.fit_errors import FitError, barred
from ...module_utils._allocate.node_state import replaced_by
from ...module_utils._allocate.requests import PlacementRequest
from ...module_utils._model.allocation import Allocation
from ...module_utils._model.facility import Hold
from ...module_utils._model.facts import Node
from ...module_utils._model.fleet import Fleet
from ...module_utils._model.instance import split_replica
from ...module_utils._model.schema import evolve
from .filters.nodes import NodeFilters, shut_out
from .filters.unplaced import FitErrors
from .limits.account import LimitAccount
from .limits.domains import holds_by_node
from .packing.packer import Packer


@dataclass(frozen=True)
class Placement:
    allocations: Mapping[str, Allocation]
    chosen: Mapping[str, PlacementRequest]
    unplaced: Mapping[str, str]
    current: Mapping[str, Replica]
    phases: Mapping[str, int]  # above zero for a server that needs what an earlier phase's moves or removals free


@dataclass(frozen=True)
class _Situation:
    fleet: Fleet
    requests: Sequence[PlacementRequest]
    nodes: Sequence[Node]
    now: float | None
    holds: Mapping[str, Hold]
    replicas: Sequence[Replica]
    current: Mapping[str, Replica]  # of each server, the copy that counts
    leaving: Collection[tuple[str, str]]
    refused: Collection[PlacementRequest]  # by their pools; they stay as they are


def _by_priority(requests: Sequence[PlacementRequest]) -> Iterator[list[PlacementRequest]]:
    ordered = sorted(requests, key=lambda request: -request.rules.priority)
    return (list(level) for __, level in itertools.groupby(ordered, key=lambda request: request.rules.priority))


class _Attempt:
    """One pass over the demands. Those in `displaced` cannot stay, so what they hold is not free yet."""

    def __init__(self, situation: _Situation, displaced: Mapping[str, FitError]) -> None:
        self.situation, self.displaced = situation, displaced
        fleet, current = situation.fleet, situation.current
        self.limits = None
        if fleet.facility.budgets or fleet.pools:
            everything = (*situation.requests, *situation.refused)
            running = {it.name: (it, current[it.name]) for it in everything if it.name in current}
            self.limits = LimitAccount(fleet, situation.nodes, situation.now, running)
        staying = {it.name: current[it.name] for it in situation.requests if it.name in current}
        staying = {name: replica for name, replica in staying.items() if name not in displaced}
        self.allocator = Allocator(
            fleet.name,
            situation.requests,
            situation.nodes,
            staying,
            situation.leaving,
            limits=self.limits,
            may_mix=False,
        )
        self.phase = 0
        self.phases: dict[str, int] = {}
        self.packer: Packer | None = None
        self.waiting: list[PlacementRequest] = []
        self.not_vacated = [
            replica for replica in situation.replicas if staying.get(replica.workload.name) is not replica
        ]
        self.filters = NodeFilters(fleet, situation.nodes, situation.holds, current, displaced)

    def run(self) -> None:
        allocator = self.allocator
        unallocated = [
            request for request in allocator.retain(self.situation.requests) if not self._is_hopeless(request)
        ]
        for level in _by_priority(unallocated):
            self._allocate(level)
            while self.waiting and not allocator.cannot_stay and self._vacate():
                self._retry()
        if allocator.cannot_stay:
            return
        self._commit()
        if self.waiting:
            allocator.unplaced.update(
                FitErrors(self._packer(), self.situation.holds, self.displaced).explain(self.waiting)
            )

    def _is_hopeless(self, request: PlacementRequest) -> bool:
        if request.name not in self.allocator.staying and (problem := self.filters.why(request)):
            self.allocator.unplaced[request.name] = problem
        return request.name in self.allocator.unplaced

    def _packer(self) -> Packer:
        if self.packer is None:
            it = self.situation
            self.packer = Packer(self.allocator, it.fleet.facility, it.requests, it.holds, it.current)
        return self.packer

    def _commit(self) -> None:
        if self.packer:
            self.waiting += self.packer.commit()
            self.packer = None
        self.phases = {name: self.phases.get(name, self.phase) for name in self.allocator.allocations}

    def _allocate(self, level: Sequence[PlacementRequest]) -> None:
        """Demands of one priority."""
        allocator = self.allocator
        exact = [it for it in level if it.name in allocator.staying or it.server.replaces or self._may_return(it)]
        if exact:
            self._commit()
            self._loosened()
        # Those that only give something back go first.
        for request in sorted(exact, key=lambda it: (allocator.takes_more(it), allocator.urgency(it))):
            self._allocate_exactly(request)
        if allocator.cannot_stay:  # this attempt will be made again, and has only to find the others that cannot
            return
        if exact and self._loosened() and self.waiting:
            self._commit()
            self._retry()
        new = [it for it in level if it.name not in allocator.allocations and it.name not in allocator.staying]
        # What runs and has to move comes before what is only wished for.
        self._pack([it for it in new if it.name in self.displaced])
        self._pack([it for it in new if it.name not in self.displaced])

    def _loosened(self) -> bool:
        """Whether an update has given back power or quota since this was last asked."""
        loosened = bool(self.limits and self.limits.loosened)
        if self.limits:
            self.limits.loosened = False
        return loosened

    def _pack(self, requests: Sequence[PlacementRequest]) -> None:
        first = {request.name: request for request in requests}
        while requests:
            left = self._packer().pack(requests)
            self.waiting += [first[it.name] for it in left if not it.fallbacks]
            requests = [evolve(it.fallbacks[0], fallbacks=it.fallbacks[1:]) for it in left if it.fallbacks]

    def _may_return(self, request: PlacementRequest) -> bool:
        """It could not stay, but something has been freed since."""
        old = self.situation.current.get(request.name)
        return bool(self.phase and old and not shut_out(request, old.node, self.situation.holds))

    def _allocate_exactly(self, request: PlacementRequest) -> None:
        allocator, old = self.allocator, self.situation.current.get(request.name)
        if request.name in allocator.staying:
            allocator.stay(request)
        elif old and self._may_return(request):
            allocator.node_states[old.node.name].vacate(old.workload)
            if allocator.update(request, old, old.workload.devices):
                allocator.node_states[old.node.name].hold(old.workload)
            else:
                self.not_vacated.remove(old)
        elif not old:
            for name, node_state in allocator.node_states.items():
                is_open = name not in self.situation.holds and not barred(request, node_state.node)
                if (
                    is_open
                    and replaced_by(request.server, node_state.node)
                    and not allocator.allocate_on(request, name)
                ):
                    return

    def _retry(self) -> None:
        """Offer those that wait what has been freed, in a later phase."""
        self.phase += 1
        waiting, self.waiting = self.waiting, []
        for level in _by_priority(waiting):
            self._allocate(level)

    def _vacate(self) -> bool:
        """Free what moves and removals leave. Returns whether that is anything."""
        allocator, situation = self.allocator, self.situation
        waiting = {request.name for request in self.waiting}
        if all(replica.workload.name in waiting or replica.workload.protect for replica in self.not_vacated):
            return False
        self._commit()
        freed = False
        for replica in list(self.not_vacated):
            name, node = replica.workload.name, replica.node.name
            if (node, name) in situation.leaving:  # its node's dependency order takes care of all but its power
                freed = freed or bool(self.limits and self.limits.meter.draws[node].capped)
            elif name in allocator.allocations and not replica.workload.protect:
                allocator.node_states[node].vacate(replica.workload)
                freed = True
            else:
                continue
            self.not_vacated.remove(replica)
            if self.limits:
                self.limits.vacate(replica)
        return freed


def place(
    fleet: Fleet,
    requests: Sequence[PlacementRequest],
    nodes: Sequence[Node],
    leaving: Collection[tuple[str, str]],
    refused: Sequence[PlacementRequest],
    now: float | None,
) -> Placement:
    """Seat every demand. `nodes` are sorted. `leaving` has the (node, name) of the servers that are being removed."""
    requests = sorted(requests, key=lambda request: split_replica(request.name))
    wanted, holds = {request.name: request for request in (*requests, *refused)}, holds_by_node(fleet.facility, nodes)
    replicas = [
        it
        for it in replicas_of(fleet.name, nodes)
        if it.workload.name in wanted or (it.node.name, it.workload.name) in leaving
    ]
    bars = {id(it): shut_out(wanted[it.workload.name], it.node, holds) for it in replicas if it.workload.name in wanted}
    # Of two copies the one that the rules allow stays, and then the one verified last.
    ranked = sorted(
        (it for it in replicas if id(it) in bars), key=lambda it: (not bars[id(it)], it.workload.verified_at or 0)
    )
    current = {replica.workload.name: replica for replica in ranked}
    displaced = {name: error for name, replica in current.items() if (error := bars[id(replica)])}
    situation = _Situation(fleet, requests, nodes, now, holds, replicas, current, leaving, refused)
    while True:
        attempt = _Attempt(situation, displaced)
        attempt.run()
        allocator = attempt.allocator
        if not allocator.cannot_stay:
            return Placement(allocator.allocations, allocator.chosen, allocator.unplaced, current, attempt.phases)
        displaced = {**displaced, **allocator.cannot_stay}
