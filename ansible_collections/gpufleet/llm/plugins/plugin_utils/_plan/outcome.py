"""A plan as data: what the fleet will be once it is carried out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...module_utils._allocate.watts import Draw, watts_of
from ...module_utils._model.cards import Gpu
from ...module_utils._model.facts import Node, Workload
from ...module_utils._model.schema import plain
from .limits.account import draw_for
from .limits.cost import cost_of
from .limits.power import running_meter, tidy
from .plan import Plan
from .rollout.data import deletions
from .rollout.impact import impacts
from .warnings import warnings_of


def untouched(plan: Plan) -> Iterator[tuple[Node, Workload]]:
    """What the plan neither allocates nor removes."""
    gone = {where for wave in plan.waves for where in (*wave.changes, *wave.departures)}
    for node in plan.nodes.values():
        for workload in node.instances:
            allocation = plan.allocations.get(workload.name)
            planned = (node.name, workload.name) in gone or (allocation and allocation.node == node.name)
            if workload.owner != plan.fleet.name or not planned:
                yield node, workload


def _cards_by_slot(node: Node) -> dict[str, Gpu]:
    return {slot: gpu for gpu in node.gpus for slot in (gpu.id, *(device.id for device in gpu.mig or ()))}


def _loads(plan: Plan) -> dict[str, Draw]:
    cards = {name: _cards_by_slot(node) for name, node in plan.nodes.items()}
    return {
        name: draw_for(plan.requests[name], tuple(cards[allocation.node][binding.id] for binding in allocation.devices))
        for name, allocation in plan.allocations.items()
    }


def _power(plan: Plan, loads: dict[str, Draw]) -> list[dict[str, Any]]:
    meter = running_meter(plan.fleet.facility, list(plan.nodes.values()), plan.now, untouched(plan))
    for name, load in loads.items() if meter.domains else ():
        meter.take(plan.allocations[name].node, load)
    return meter.report()


def plan_data(plan: Plan, minutes: float | None = None) -> dict[str, Any]:
    """The plan as the `plan` filter returns it."""
    loads = _loads(plan)
    power = _power(plan, loads)
    return {
        "placed": {
            name: {
                "node": allocation.node,
                "cpus": allocation.cpus,
                "memory_mib": allocation.memory_mib,
                "watts": tidy(watts_of(loads[name], plan.fleet.facility)),
                "devices": plain(allocation.devices, full=True),
            }
            for name, allocation in plan.allocations.items()
        },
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
