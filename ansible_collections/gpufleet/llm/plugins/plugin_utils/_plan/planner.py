"""The planner's entry: a plan that keeps to each instance's `downtime`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...module_utils._model.facts import Node
from ...module_utils._model.fleet import Fleet
from ...module_utils._model.instance import replica_name, split_replica
from .groups.planning import plan_with_groups
from .groups.resuming import resume
from .plan import Plan
from .rollout.gateways import unreached, with_gateways
from .rollout.impact import impacts

_WAYS_OUT = "Add a replica, or a gateway and room for a successor; lower max_unavailable; or set downtime: allow."


def make_plan(
    fleet: Fleet, facts: Sequence[Node], now: float | None = None, held: Mapping[str, str] | None = None
) -> Plan:
    """`now` defaults to the time of the latest reading. The instances in `held` stay as they are, for those reasons."""
    strict = {name for name, it in fleet.instances.items() if fleet.refuses_downtime(it)}
    resumed, gateways = resume(fleet, with_gateways(fleet, facts)), unreached(fleet, {it.name: it for it in facts})
    held = {**(held or {}), **resumed.in_doubt}
    refused = {replica_name(name, 1): f"{name} is not changed: {why}" for name, why in held.items()}
    while True:
        # What stays as it is frees nothing, so the others are planned again.
        plan = plan_with_groups(fleet, resumed, now, {split_replica(name)[0] for name in refused})
        found = impacts(plan) if strict else {}
        outages = {
            name: it.why for name, it in found.items() if name in strict and it.effect == "outage" and not it.asked
        }
        if not outages:
            return replace(plan, refused={**plan.refused, **refused, **gateways})
        for step in (it for it in plan.steps if split_replica(it.instance)[0] in outages):
            why = outages[split_replica(step.instance)[0]]
            refused[step.instance] = f"{step.instance} is not changed, since downtime is refuse and {why}. {_WAYS_OUT}"
