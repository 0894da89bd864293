"""A fleet spec and node facts in; where everything goes, the steps to get there, and their order out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._model.errors import SpecError
from .._model.facts import Node
from .._model.fleet import Facility, Fleet, split_replica
from .._model.schema import MOST_ITEMS, ListOf, Record, plain, read_with
from .._model.server import Server
from .demands import demands_of
from .handover import Change, idle_removals, order_changes
from .placement import Copy, Placement, copies_of, place
from .room import Seat, seat_of
from .slots import slots_of
from .steps import Step, held_back, protected, steps_for


@dataclass(frozen=True)
class Plan:
    fleet: Fleet
    nodes: Mapping[str, Node]
    servers: Mapping[str, Server]
    seats: Mapping[str, Seat]
    unplaced: Mapping[str, str]
    running: frozenset[str]
    refused: Mapping[str, str]  # removals that are not made
    undeclared: tuple[Copy, ...]
    steps: tuple[Step, ...]
    waves: tuple[tuple[tuple[str, str], ...], ...]  # of (node, server)


def read_nodes(facts: Any) -> tuple[Node, ...]:
    nodes: tuple[Node, ...] = read_with(ListOf(Record(Node, lenient=True), MOST_ITEMS), facts, "nodes")
    repeated = [name for name, times in Counter(node.name for node in nodes).items() if times > 1]
    if repeated:
        raise SpecError([("nodes", f'"{name}" is listed twice.') for name in repeated])
    return nodes


def _is_removed(fleet: Fleet, name: str) -> bool:
    """For a server that no demand names."""
    instance, number = split_replica(name)
    return fleet.prune or (number > 0 and instance in fleet.instances)


def _waves(
    nodes: Sequence[Node], changes: Mapping[str, list[Change]], last: set[tuple[str, str]]
) -> list[list[tuple[str, str]]]:
    """One running replica of an instance a wave; handovers in order; `last` when all else is verified."""
    wave_of: dict[tuple[str, str], int] = {}
    next_free: dict[str, int] = defaultdict(int)
    ordered = []
    for node in nodes:
        here = {change.name: change for change in changes.get(node.name, ())}
        for group in order_changes(node, list(here.values())) if here else ():
            ordered.append((node.name, group, [name for name in group.members if here[name].old and here[name].new]))
    # Stable, so on each node a group still follows those that it waits for.
    ordered.sort(key=lambda item: (bool(item[1].after), () if item[1].after else split_replica(item[1].members[0])))
    for node_name, group, disrupted in ordered:
        if all((node_name, name) in last for name in group.members):
            continue
        instances = {split_replica(name)[0] for name in disrupted}
        wave = max([0, *(wave_of[node_name, name] for name in group.after), *(next_free[it] for it in instances)])
        wave_of.update({(node_name, name): wave for name in group.members})
        next_free.update(dict.fromkeys(instances, wave + 1))
    waves: dict[int, list[tuple[str, str]]] = defaultdict(list)
    for where in sorted({*wave_of, *last}, key=lambda where: (split_replica(where[1]), where[0])):
        waves[wave_of.get(where, len(wave_of))].append(where)
    return [waves[number] for number in sorted(waves)]


def _changes(
    owner: str, servers: Mapping[str, Server], placement: Placement
) -> tuple[list[Step], dict[str, list[Change]]]:
    steps: list[Step] = []
    changes: dict[str, list[Change]] = defaultdict(list)
    for name in sorted(placement.seats, key=split_replica):
        seat, old = placement.seats[name], placement.current.get(name)
        if old and old.node.name != seat.node:
            own, old = [Step("move", name, seat.node, source=old.node.name)], None
        else:
            own = steps_for(owner, servers[name], old.holder if old else None, seat)
        if own:
            steps += own
            changes[seat.node].append(Change(name, seat_of(old.node, old.holder) if old else None, seat))
    return steps, changes


def _hold_back_pruning(
    fleet: Fleet, nodes: Sequence[Node], changes: dict[str, list[Change]], failed: str
) -> dict[str, str]:
    """Takes out of `changes` the pruning that frees nothing that is needed, and says why for each."""
    held = {}
    for node in nodes:
        idle = idle_removals(node, changes[node.name]) if changes[node.name] else []
        held.update({name: held_back(name, failed) for name in idle if split_replica(name)[0] not in fleet.instances})
        changes[node.name] = [change for change in changes[node.name] if change.name not in held]
    return held


def make_plan(fleet: Fleet, facts: Sequence[Node]) -> Plan:
    labelled = (replace(node, labels={**node.labels, **fleet.facility.labels.get(node.name, {})}) for node in facts)
    nodes = sorted(labelled, key=lambda node: node.name)
    demands = demands_of(fleet)
    servers = {demand.name: demand.server for demand in demands}
    copies = sorted(copies_of(fleet.name, nodes), key=lambda copy: split_replica(copy.holder.name))
    unwanted = [copy for copy in copies if copy.holder.name not in servers]
    removed = [copy for copy in unwanted if _is_removed(fleet, copy.holder.name)]
    leaving = {(copy.node.name, copy.holder.name) for copy in removed if not copy.holder.protect}

    placement = place(fleet.name, demands, nodes, leaving, fleet.facility)
    seats, unplaced = dict(placement.seats), dict(placement.unplaced)
    for name, old in placement.current.items():
        if old.holder.protect and name in seats and seats[name].node != old.node.name:
            unplaced[name] = f"it would have to leave {old.node.name}, but {protected(name)}"
            del seats[name]
    steps, changes = _changes(fleet.name, servers, replace(placement, seats=seats))

    left_behind = [c for c in copies if c.holder.name in seats and c.node.name != seats[c.holder.name].node]
    refused = {copy.holder.name: protected(copy.holder.name) for copy in removed + left_behind if copy.holder.protect}
    for copy in removed:
        if not copy.holder.protect:
            changes[copy.node.name].append(Change(copy.holder.name, seat_of(copy.node, copy.holder), None))
    if unplaced:
        refused.update(_hold_back_pruning(fleet, nodes, changes, next(iter(unplaced))))
    last = set()
    for copy in removed + left_behind:
        name, node = copy.holder.name, copy.node.name
        if name in refused:
            continue
        last.add((node, name))
        if name not in placement.current or placement.current[name].node is not copy.node:  # else it has a move step
            steps.append(Step("remove", name, node))
    return Plan(
        fleet=fleet,
        nodes={node.name: node for node in nodes},
        servers=servers,
        seats=seats,
        unplaced=unplaced,
        running=frozenset(name for name, copy in placement.current.items() if copy.holder.status == "running"),
        refused=refused,
        undeclared=tuple(copy for copy in unwanted if not _is_removed(fleet, copy.holder.name)),
        steps=tuple(steps),
        waves=tuple(map(tuple, _waves(nodes, changes, last))),
    )


def _watts(server: Server, seat: Seat, node: Node, facility: Facility) -> float:
    if server.watts is not None:
        return server.watts
    bound = {binding.id for binding in seat.devices}
    cards = {slot.card.id: slot.card for slot in slots_of(node.gpus) if slot.id in bound}
    return seat.cpus * facility.cpu_core_w + sum(card.power_limit_w or facility.gpu_w for card in cards.values())


def plan_data(plan: Plan) -> dict[str, Any]:
    """The plan as the `plan` filter returns it."""
    return {
        "placed": {
            name: {
                "node": seat.node,
                "cpus": seat.cpus,
                "memory_mib": seat.memory_mib,
                "watts": _watts(plan.servers[name], seat, plan.nodes[seat.node], plan.fleet.facility),
                "devices": plain(seat.devices, full=True),
            }
            for name, seat in plan.seats.items()
        },
        "unplaced": dict(plan.unplaced),
        "refused": dict(plan.refused),
        "undeclared": [{"instance": copy.holder.name, "node": copy.node.name} for copy in plan.undeclared],
        "steps": plain(plan.steps),
        "waves": [list(dict.fromkeys(name for _, name in wave)) for wave in plan.waves],
    }
