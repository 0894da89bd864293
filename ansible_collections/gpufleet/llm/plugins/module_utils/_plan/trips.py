"""A plan as the orders that each node gets in each wave: one round trip a node and wave."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from .._model.fleet import Fleet, replica_name, split_replica
from .._model.server import Server, Sku, combine
from .orders import Orders
from .plan import Plan


def _removal(fleet: Fleet, name: str) -> Server:
    instance = fleet.instances.get(split_replica(name)[0])
    if instance is None or not instance.purge:
        return Server(name=name, state="absent")
    # The models to purge are known from the SKU even when the server went in an earlier run.
    return replace(combine(name, instance.sku, fleet.skus.get(instance.sku or "", Sku()), instance), require_gpu=None)


def trips_of(plan: Plan, *, at_once: bool = False) -> list[dict[str, Orders]]:
    """`at_once` is for a dry run, in which a later wave would not find what an earlier one frees."""
    fleet, reachable = plan.fleet, [node.name for node in plan.nodes.values() if node.reachable]
    parts = [list(part) for wave in plan.waves for part in (wave.changes, wave.departures) if part]
    waves = [[where for part in parts for where in part]] if at_once else parts or [[]]
    changing = {where for wave in waves for where in wave}
    # The node rechecks even those that the plan leaves alone.
    waves[0] += [(seat.node, name) for name, seat in plan.seats.items() if (seat.node, name) not in changing]
    purged = (
        replica_name(name, number)
        for name, instance in fleet.instances.items()
        for number in range(1, instance.replicas + 1 if instance.purge else 0)
    )
    waves[-1] += [
        (node, name)
        for name in purged
        if name not in plan.refused
        for node in reachable
        if (node, name) not in changing
    ]

    trips = []
    for wave in waves:
        clean = fleet.clean and wave is waves[-1] and not plan.unplaced
        names: dict[str, list[str]] = defaultdict(list, {node: [] for node in reachable if clean})
        for node, name in wave:
            names[node].append(name)
        trips.append({node: _orders(plan, node, here, clean=clean) for node, here in names.items()})
    return trips


def _orders(plan: Plan, node: str, names: list[str], *, clean: bool) -> Orders:
    seated = {name: seat for name in names if (seat := plan.seats.get(name)) and seat.node == node}
    return Orders(
        owner=plan.fleet.name,
        instances=tuple(plan.demands[name].server if name in seated else _removal(plan.fleet, name) for name in names),
        clean=clean,
        planned_cards={name: tuple(binding.id for binding in seat.devices) for name, seat in seated.items()},
    )
