"""A plan as data: what the fleet will be once it is carried out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...module_utils._allocate.watts import Draw, watts_of
from ...module_utils._model.allocation import Allocation
from ...module_utils._model.cards import Gpu
from ...module_utils._model.facts import Node, Workload
from ...module_utils._model.schema import plain
from .limits.account import draw_for
from .limits.cost import cost_of
from .limits.power import running_meter, tidy
from .plan import Plan
from .rollout.data import deletions
from .rollout.impact import impacts
from .rollout.waves import Where
from .warnings import warnings_of


def untouched(plan: Plan) -> Iterator[tuple[Node, Workload]]:
    """What the plan neither allocates nor removes."""
    gone = {where for wave in plan.waves for where in (*wave.changes, *wave.departures)}
    for node in plan.nodes.values():
        for workload in node.instances:
            planned = (node.name, workload.name) in gone or plan.is_allocated((node.name, workload.name))
            if workload.owner != plan.fleet.name or not planned:
                yield node, workload


def _cards_by_slot(node: Node) -> dict[str, Gpu]:
    return {slot: gpu for gpu in node.gpus for slot in (gpu.id, *(device.id for device in gpu.mig or ()))}


def _loads(plan: Plan) -> dict[Where, Draw]:
    cards = {name: _cards_by_slot(node) for name, node in plan.nodes.items()}
    return {
        (it.node, name): draw_for(plan.requests[name], tuple(cards[it.node][binding.id] for binding in it.devices))
        for name, it in plan.placed
    }


def _power(plan: Plan, loads: dict[Where, Draw]) -> list[dict[str, Any]]:
    meter = running_meter(plan.fleet.facility, list(plan.nodes.values()), plan.now, untouched(plan))
    for (node, __), load in loads.items() if meter.domains else ():
        meter.take(node, load)
    return meter.report()


def _placed(plan: Plan, name: str, loads: dict[Where, Draw]) -> dict[str, Any]:
    def share(it: Allocation) -> dict[str, Any]:
        watts = tidy(watts_of(loads[it.node, name], plan.fleet.facility))
        devices = plain(it.devices, full=True)
        return {"node": it.node, "cpus": it.cpus, "memory_mib": it.memory_mib, "watts": watts, "devices": devices}

    first = plan.allocations[name]
    if first.member is None:
        return share(first)
    return {**share(first), "members": [share(plan.followers.get((it, name), first)) for it in first.member.nodes]}


def plan_data(plan: Plan, minutes: float | None = None) -> dict[str, Any]:
    """The plan as the `plan` filter returns it."""
    loads = _loads(plan)
    power = _power(plan, loads)
    return {
        "placed": {name: _placed(plan, name, loads) for name in plan.allocations},
        "unplaced": dict(plan.unplaced),
        "unknown": {name: list(nodes) for name, nodes in plan.unknown.items()},
        "refused": dict(plan.refused),
        "undeclared": [{"instance": replica.workload.name, "node": replica.node.name} for replica in plan.undeclared],
        "steps": plain(plan.steps),
        "waves": [wave.names for wave in plan.waves],
        "power": power,
        "cost": cost_of(plan.fleet, {name: plan.requests[name] for name in plan.allocations}, minutes),
        "impact": {name: {"effect": it.effect, "why": it.why} for name, it in impacts(plan).items()},
        "deletes": [{"node": node, "kind": it.kind, "name": it.name} for node, it in deletions(plan)],
        "warnings": list(warnings_of(plan, power)),
    }
