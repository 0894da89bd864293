"""A plan as data: what the fleet will be once it is carried out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._model.cards import Gpu
from .._model.facts import Holder, Node
from .._model.schema import plain
from .cost import cost_of
from .limits import load_for
from .plan import Plan
from .power import Load, Meter, load_of, tidy, watts_of


def untouched(plan: Plan) -> Iterator[tuple[Node, Holder]]:
    """What the plan neither seats nor removes."""
    gone = {where for wave in plan.waves for where in (*wave.changes, *wave.departures)}
    for node in plan.nodes.values():
        for holder in node.instances:
            seat = plan.seats.get(holder.name)
            planned = (node.name, holder.name) in gone or (seat and seat.node == node.name)
            if holder.owner != plan.fleet.name or not planned:
                yield node, holder


def _cards_by_slot(node: Node) -> dict[str, Gpu]:
    return {slot: gpu for gpu in node.gpus for slot in (gpu.id, *(device.id for device in gpu.mig or ()))}


def _loads(plan: Plan) -> dict[str, Load]:
    cards = {name: _cards_by_slot(node) for name, node in plan.nodes.items()}
    return {
        name: load_for(plan.demands[name], tuple(cards[seat.node][binding.id] for binding in seat.devices))
        for name, seat in plan.seats.items()
    }


def _power(plan: Plan, loads: dict[str, Load]) -> list[dict[str, Any]]:
    meter = Meter(plan.fleet.facility, list(plan.nodes.values()), plan.now)
    if meter.domains:
        for node, holder in untouched(plan):
            if not holder.foreign:
                meter.take(node.name, load_of(node, holder))
        for name, load in loads.items():
            meter.take(plan.seats[name].node, load)
    return meter.report()


def plan_data(plan: Plan, minutes: float | None = None) -> dict[str, Any]:
    """The plan as the `plan` filter returns it."""
    loads = _loads(plan)
    return {
        "placed": {
            name: {
                "node": seat.node,
                "cpus": seat.cpus,
                "memory_mib": seat.memory_mib,
                "watts": tidy(watts_of(loads[name], plan.fleet.facility)),
                "devices": plain(seat.devices, full=True),
            }
            for name, seat in plan.seats.items()
        },
        "unplaced": dict(plan.unplaced),
        "refused": dict(plan.refused),
        "undeclared": [{"instance": copy.holder.name, "node": copy.node.name} for copy in plan.undeclared],
        "steps": plain(plan.steps),
        "waves": [wave.names for wave in plan.waves],
        "power": _power(plan, loads),
        "cost": cost_of(plan.fleet, {name: plan.demands[name] for name in plan.seats}, minutes),
    }
