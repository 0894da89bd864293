"""A fleet spec and node facts in; where everything goes, the steps to get there, and their order out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ...module_utils._allocate.allocator import Copy, copies_of
from ...module_utils._allocate.dependency_order import Change, idle_removals
from ...module_utils._allocate.node_state import seat_of
from ...module_utils._allocate.requests import Demand
from ...module_utils._allocate.steps import held_back, interrupts, protected, steps_for
from ...module_utils._model.allocation import Seat
from ...module_utils._model.facts import Node
from ...module_utils._model.fleet import Fleet
from ...module_utils._model.instance import split_replica
from ...module_utils._model.orders import Step
from .limits.power import Meter
from .placement import Placement, place
from .requests.replicas import ask
from .rollout.surge import surges
from .rollout.waves import Wave, Where, Work, make_waves

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    fleet: Fleet
    nodes: Mapping[str, Node]
    now: float | None
    seats: Mapping[str, Seat]
    demands: Mapping[str, Demand]  # what each seat is for
    current: Mapping[str, Copy]
    unplaced: Mapping[str, str]
    refused: Mapping[str, str]  # removals that are not made
    undeclared: tuple[Copy, ...]
    steps: tuple[Step, ...]
    waves: tuple[Wave, ...]
    disruptive: frozenset[str]  # servers that restart or move
    surging: frozenset[str]  # those of them that are warm before their predecessors stop


def _where(copy: Copy) -> Where:
    return copy.node.name, copy.holder.name


def _is_removed(fleet: Fleet, name: str) -> bool:
    """For a server that no demand names."""
    instance, number = split_replica(name)
    return fleet.prune or (number > 0 and instance in fleet.instances)


def _changes(owner: str, placement: Placement) -> tuple[list[Step], dict[str, list[Change]], set[str]]:
    steps: list[Step] = []
    changes: dict[str, list[Change]] = defaultdict(list)
    disruptive = set()
    for name, seat in placement.seats.items():
        server, old = placement.chosen[name].server, placement.current.get(name)
        if old and old.node.name != seat.node:
            own, old = [Step("move", name, seat.node, source=old.node.name)], None
            disruptive.add(name)
        else:
            own = steps_for(owner, server, old.holder if old else None, seat)
        if own:
            steps += own
            changes[seat.node].append(Change(name, seat_of(old.node, old.holder) if old else None, seat))
            if old and interrupts(owner, server, old.holder, seat):
                disruptive.add(name)
    return steps, changes, disruptive


def _freeing_power(fleet: Fleet, nodes: Sequence[Node], placement: Placement, removed: Sequence[Copy]) -> set[Where]:
    """The removals that share a budget with a server that had to wait for something to be freed."""
    later = [placement.seats[name].node for name, phase in placement.phases.items() if phase]
    if not later or not removed:
        return set()
    draws = Meter(fleet.facility, nodes, None).draws
    tight = {domain for node in later for domain in draws[node].capped}
    return {_where(copy) for copy in removed if not tight.isdisjoint(draws[copy.node.name].capped)}


def _hold_back(
    fleet: Fleet,
    nodes: Mapping[str, Node],
    changes: dict[str, list[Change]],
    needed: set[Where],
    failed: Sequence[str],
    lacking: Sequence[str],
) -> dict[str, str]:
    """Takes out of `changes` the removals that free nothing that is needed and may leave no server, and says why.

    A pruned server may be what any `failed` one was to succeed. A surplus replica stands in for a `lacking` one.
    """
    held, missing = {}, {split_replica(name)[0]: name for name in lacking}
    for node, here in changes.items():
        idle = idle_removals(nodes[node], here) if any(change.new is None for change in here) else []
        for name in (name for name in idle if (node, name) not in needed):
            instance = split_replica(name)[0]
            if successor := missing.get(instance) if instance in fleet.instances else failed[0]:
                held[name] = held_back(name, successor)
        changes[node] = [change for change in here if change.name not in held]
    return held


def _in_order(by_name: Mapping[str, T]) -> dict[str, T]:
    return {name: by_name[name] for name in sorted(by_name, key=split_replica)}


def labelled(fleet: Fleet, facts: Sequence[Node]) -> dict[str, Node]:
    """By name, with the operator's labels laid over their own."""
    over = fleet.facility.labels
    nodes = (replace(it, labels={**it.labels, **over[it.name]}) if it.name in over else it for it in facts)
    return {node.name: node for node in sorted(nodes, key=lambda node: node.name)}


def make_plan(fleet: Fleet, facts: Sequence[Node], now: float | None = None) -> Plan:
    """`now` defaults to the time of the latest reading."""
    by_name = labelled(fleet, facts)
    nodes = list(by_name.values())
    now = max((node.read_at for node in nodes if node.read_at), default=None) if now is None else now
    asked = ask(fleet, nodes)
    not_admitted = [demand for demand, __ in asked.refused]
    wanted = {demand.name for demand in (*asked.demands, *not_admitted)}
    copies = sorted(copies_of(fleet.name, nodes), key=lambda copy: split_replica(copy.holder.name))
    unwanted = [copy for copy in copies if copy.holder.name not in wanted]
    removed = [copy for copy in unwanted if _is_removed(fleet, copy.holder.name)]
    leaving = [copy for copy in removed if not copy.holder.protect]

    placement = place(fleet, asked.demands, nodes, set(map(_where, leaving)), not_admitted, now)
    placement = replace(placement, seats=_in_order(placement.seats))
    seats, current = placement.seats, placement.current
    unplaced = _in_order({**placement.unplaced, **{demand.name: why for demand, why in asked.refused}})
    steps, changes, disruptive = _changes(fleet.name, placement)

    left_behind = [it for it in copies if it.holder.name in seats and it.node.name != seats[it.holder.name].node]
    refused = {copy.holder.name: protected(copy.holder.name) for copy in removed + left_behind if copy.holder.protect}
    left_behind = [copy for copy in left_behind if not copy.holder.protect]
    for copy in leaving:
        changes[copy.node.name].append(Change(copy.holder.name, seat_of(copy.node, copy.holder), None))
    freeing = _freeing_power(fleet, nodes, placement, leaving)
    lacking = [name for name in unplaced if name not in current or not current[name].holder.is_serving]
    if unplaced:
        refused.update(_hold_back(fleet, by_name, changes, freeing, list(unplaced), lacking))
    gone = [copy for copy in leaving if copy.holder.name not in refused]
    # The copy that counts leaves by its move step.
    gone += [copy for copy in left_behind if current[copy.holder.name].node is not copy.node]
    stopping = {**{name: current[name] for name in disruptive}, **{copy.holder.name: copy for copy in leaving}}
    down = {name for name, copy in stopping.items() if not copy.holder.is_serving}
    stuck = Counter(split_replica(name)[0] for name in lacking if name in current)
    work = Work(changes, stopping.keys(), down, stuck, placement.phases, list(map(_where, left_behind)), freeing)
    waves = make_waves(fleet, by_name, work)
    if surging := surges(fleet, by_name, placement, changes, waves, disruptive, now):
        seats = {**seats, **surging}
        steps = _changes(fleet.name, replace(placement, seats=seats))[0]
    steps += [Step("remove", copy.holder.name, copy.node.name) for copy in gone]
    return Plan(
        fleet=fleet,
        nodes=by_name,
        now=now,
        seats=seats,
        demands=placement.chosen,
        current=current,
        unplaced=unplaced,
        refused=_in_order(refused),
        undeclared=tuple(copy for copy in unwanted if not _is_removed(fleet, copy.holder.name)),
        steps=tuple(steps),
        waves=tuple(waves),
        disruptive=frozenset(disruptive),
        surging=frozenset(surging),
    )
