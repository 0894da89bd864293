"""Choosing a node, cards and a port for every server of a fleet."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...module_utils._allocate.allocator import Copy, Seating, copies_of
from ...module_utils._allocate.fit_errors import Refusal, barred
from ...module_utils._allocate.node_state import replaced_by
from ...module_utils._allocate.requests import Demand
from ...module_utils._model.allocation import Seat
from ...module_utils._model.facility import Hold
from ...module_utils._model.facts import Node
from ...module_utils._model.fleet import Fleet
from ...module_utils._model.instance import split_replica
from ...module_utils._model.schema import evolve
from .filters.nodes import Obstacles, shut_out
from .filters.unplaced import Explainer
from .limits.account import Limits
from .limits.domains import holds_by_node
from .packing.packer import Packer


@dataclass(frozen=True)
class Placement:
    seats: Mapping[str, Seat]
    chosen: Mapping[str, Demand]
    unplaced: Mapping[str, str]
    current: Mapping[str, Copy]
    phases: Mapping[str, int]  # above zero for a server that needs what an earlier phase's moves or removals free


@dataclass(frozen=True)
class _Situation:
    fleet: Fleet
    demands: Sequence[Demand]
    nodes: Sequence[Node]
    now: float | None
    holds: Mapping[str, Hold]
    copies: Sequence[Copy]
    current: Mapping[str, Copy]  # of each server, the copy that counts
    leaving: Collection[tuple[str, str]]
    refused: Collection[Demand]  # by their pools; they stay as they are


def _by_priority(demands: Sequence[Demand]) -> Iterator[list[Demand]]:
    ordered = sorted(demands, key=lambda demand: -demand.rules.priority)
    return (list(level) for __, level in itertools.groupby(ordered, key=lambda demand: demand.rules.priority))


class _Attempt:
    """One pass over the demands. Those in `displaced` cannot stay, so what they hold is not free yet."""

    def __init__(self, situation: _Situation, displaced: Mapping[str, Refusal]) -> None:
        self.situation, self.displaced = situation, displaced
        fleet, current = situation.fleet, situation.current
        self.limits = None
        if fleet.facility.budgets or fleet.pools:
            everything = (*situation.demands, *situation.refused)
            running = {it.name: (it, current[it.name]) for it in everything if it.name in current}
            self.limits = Limits(fleet, situation.nodes, situation.now, running)
        staying = {it.name: current[it.name] for it in situation.demands if it.name in current}
        staying = {name: copy for name, copy in staying.items() if name not in displaced}
        self.seating = Seating(
            fleet.name,
            situation.demands,
            situation.nodes,
            staying,
            situation.leaving,
            limits=self.limits,
            may_mix=False,
        )
        self.phase = 0
        self.phases: dict[str, int] = {}
        self.packer: Packer | None = None
        self.waiting: list[Demand] = []
        self.not_vacated = [copy for copy in situation.copies if staying.get(copy.holder.name) is not copy]
        self.obstacles = Obstacles(fleet, situation.nodes, situation.holds, current, displaced)

    def run(self) -> None:
        seating = self.seating
        unseated = [demand for demand in seating.retain(self.situation.demands) if not self._is_hopeless(demand)]
        for level in _by_priority(unseated):
            self._seat(level)
            while self.waiting and not seating.cannot_stay and self._vacate():
                self._retry()
        if seating.cannot_stay:
            return
        self._commit()
        if self.waiting:
            seating.unplaced.update(
                Explainer(self._packer(), self.situation.holds, self.displaced).explain(self.waiting)
            )

    def _is_hopeless(self, demand: Demand) -> bool:
        if demand.name not in self.seating.staying and (problem := self.obstacles.why(demand)):
            self.seating.unplaced[demand.name] = problem
        return demand.name in self.seating.unplaced

    def _packer(self) -> Packer:
        if self.packer is None:
            it = self.situation
            self.packer = Packer(self.seating, it.fleet.facility, it.demands, it.holds, it.current)
        return self.packer

    def _commit(self) -> None:
        if self.packer:
            self.waiting += self.packer.commit()
            self.packer = None
        self.phases = {name: self.phases.get(name, self.phase) for name in self.seating.seats}

    def _seat(self, level: Sequence[Demand]) -> None:
        """Demands of one priority."""
        seating = self.seating
        exact = [it for it in level if it.name in seating.staying or it.server.replaces or self._may_return(it)]
        if exact:
            self._commit()
            self._loosened()
        # Those that only give something back go first.
        for demand in sorted(exact, key=lambda it: (seating.takes_more(it), seating.urgency(it))):
            self._seat_exactly(demand)
        if seating.cannot_stay:  # this attempt will be made again, and has only to find the others that cannot
            return
        if exact and self._loosened() and self.waiting:
            self._commit()
            self._retry()
        new = [it for it in level if it.name not in seating.seats and it.name not in seating.staying]
        # What runs and has to move comes before what is only wished for.
        self._pack([it for it in new if it.name in self.displaced])
        self._pack([it for it in new if it.name not in self.displaced])

    def _loosened(self) -> bool:
        """Whether an update has given back power or quota since this was last asked."""
        loosened = bool(self.limits and self.limits.loosened)
        if self.limits:
            self.limits.loosened = False
        return loosened

    def _pack(self, demands: Sequence[Demand]) -> None:
        first = {demand.name: demand for demand in demands}
        while demands:
            left = self._packer().pack(demands)
            self.waiting += [first[it.name] for it in left if not it.fallbacks]
            demands = [evolve(it.fallbacks[0], fallbacks=it.fallbacks[1:]) for it in left if it.fallbacks]

    def _may_return(self, demand: Demand) -> bool:
        """It could not stay, but something has been freed since."""
        old = self.situation.current.get(demand.name)
        return bool(self.phase and old and not shut_out(demand, old.node, self.situation.holds))

    def _seat_exactly(self, demand: Demand) -> None:
        seating, old = self.seating, self.situation.current.get(demand.name)
        if demand.name in seating.staying:
            seating.stay(demand)
        elif old and self._may_return(demand):
            seating.rooms[old.node.name].vacate(old.holder)
            if seating.update(demand, old, old.holder.devices):
                seating.rooms[old.node.name].hold(old.holder)
            else:
                self.not_vacated.remove(old)
        elif not old:
            for name, room in seating.rooms.items():
                is_open = name not in self.situation.holds and not barred(demand, room.node)
                if is_open and replaced_by(demand.server, room.node) and not seating.seat_on(demand, name):
                    return

    def _retry(self) -> None:
        """Offer those that wait what has been freed, in a later phase."""
        self.phase += 1
        waiting, self.waiting = self.waiting, []
        for level in _by_priority(waiting):
            self._seat(level)

    def _vacate(self) -> bool:
        """Free what moves and removals leave. Returns whether that is anything."""
        seating, situation = self.seating, self.situation
        waiting = {demand.name for demand in self.waiting}
        if all(copy.holder.name in waiting or copy.holder.protect for copy in self.not_vacated):
            return False
        self._commit()
        freed = False
        for copy in list(self.not_vacated):
            name, node = copy.holder.name, copy.node.name
            if (node, name) in situation.leaving:  # its node's handover takes care of all but its power
                freed = freed or bool(self.limits and self.limits.meter.draws[node].capped)
            elif name in seating.seats and not copy.holder.protect:
                seating.rooms[node].vacate(copy.holder)
                freed = True
            else:
                continue
            self.not_vacated.remove(copy)
            if self.limits:
                self.limits.vacate(copy)
        return freed


def place(
    fleet: Fleet,
    demands: Sequence[Demand],
    nodes: Sequence[Node],
    leaving: Collection[tuple[str, str]],
    refused: Sequence[Demand],
    now: float | None,
) -> Placement:
    """Seat every demand. `nodes` are sorted. `leaving` has the (node, name) of the servers that are being removed."""
    demands = sorted(demands, key=lambda demand: split_replica(demand.name))
    wanted, holds = {demand.name: demand for demand in (*demands, *refused)}, holds_by_node(fleet.facility, nodes)
    copies = [
        it
        for it in copies_of(fleet.name, nodes)
        if it.holder.name in wanted or (it.node.name, it.holder.name) in leaving
    ]
    bars = {id(it): shut_out(wanted[it.holder.name], it.node, holds) for it in copies if it.holder.name in wanted}
    # Of two copies the one that the rules allow stays, and then the one verified last.
    ranked = sorted(
        (it for it in copies if id(it) in bars), key=lambda it: (not bars[id(it)], it.holder.verified_at or 0)
    )
    current = {copy.holder.name: copy for copy in ranked}
    displaced = {name: refusal for name, copy in current.items() if (refusal := bars[id(copy)])}
    situation = _Situation(fleet, demands, nodes, now, holds, copies, current, leaving, refused)
    while True:
        attempt = _Attempt(situation, displaced)
        attempt.run()
        seating = attempt.seating
        if not seating.cannot_stay:
            return Placement(seating.seats, seating.chosen, seating.unplaced, current, attempt.phases)
        displaced = {**displaced, **seating.cannot_stay}
