"""The fleet as it stands, for a person to look at: what runs where, against which limits, and what is amiss."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Optional

from ...module_utils._model.cards import SLICED, Gpu
from ...module_utils._model.facility import Hold
from ...module_utils._model.facts import Node, Workload
from ...module_utils._model.instance import split_replica
from .._plan.limits.cost import cost_of
from .._plan.limits.domains import Path, holds_by_node, path_of
from .._plan.limits.power import Meter, running_meter, tidy
from .._plan.plan import Plan

Row = dict[str, Any]
Listing = Mapping[tuple[str, Optional[str], str], Mapping[str, Any]]  # by node, owner and name


def _card(gpu: Gpu, workloads: Sequence[Workload]) -> Row:
    sizes = {gpu.id: gpu.memory_mib, **{device.id: device.memory_mib for device in gpu.mig or ()}}
    claims = [
        {
            "name": workload.name,
            "owner": workload.owner,
            "foreign": workload.foreign,
            "sharing": it.sharing,
            "memory_mib": (it.memory_mib if it.sharing in SLICED else sizes[it.id]) or 0,
        }
        for workload in workloads
        for it in workload.devices
        if it.id in sizes
    ]
    facts = ("id", "model", "memory_mib", "memory_used_mib", "power_w", "power_limit_w", "problem")
    return {**{name: getattr(gpu, name) for name in facts}, "claims": claims}


def _server(node: Node, workload: Workload, listing: Listing) -> Row:
    live = listing.get((node.name, workload.owner, workload.name), {})
    return {
        "name": workload.name,
        "owner": workload.owner,
        "node": node.name,
        "status": workload.status,
        "healthy": live.get("healthy"),
        "backend": live.get("backend", workload.backend) if workload.status == "running" else None,
        "diagnosis": (live.get("diagnosis") or {}).get("summary"),
        "drift": list(workload.drift),
        "models": list(workload.models),
        "cards": len(workload.devices),
    }


def _node(node: Node, workloads: Sequence[Workload], hold: Hold | None, meter: Meter) -> Row:
    draw = meter.draws[node.name]
    return {
        "name": node.name,
        "reachable": node.reachable,
        "hold": hold and {"reason": hold.reason, "drain": hold.drain},
        "cpus": node.cpus,
        "cpus_reserved": tidy(sum(it.cpus for it in workloads)),
        "memory_mib": node.memory_mib,
        "memory_reserved_mib": sum(it.memory_mib for it in workloads),
        "reserved_w": tidy(draw.reserved_w),
        "measured_w": draw.measured_w and tidy(draw.measured_w),
        "cards": [_card(gpu, workloads) for gpu in sorted(node.gpus, key=lambda it: (it.index or 0, it.id))],
        "without_cards": [it.name for it in workloads if not it.devices and not it.foreign],
    }


def report_data(plan: Plan, listed: Sequence[Mapping[str, Any]], traffic: Mapping[str, Any] | None = None) -> Row:
    """`listed` is what instance_info returned. Power is that of what runs now; cost is that of the plan."""
    facility, nodes = plan.fleet.facility, list(plan.nodes.values())
    listing = {(it["node"], it["owner"], it["name"]): it for it in listed}
    meter, holds = running_meter(facility, nodes, plan.now), holds_by_node(facility, nodes)
    racks: dict[Path, list[Row]] = defaultdict(list)
    servers = []
    for node in nodes:
        workloads = sorted(node.instances, key=lambda it: (it.owner or "", split_replica(it.name)))
        servers += [_server(node, workload, listing) for workload in workloads if not workload.foreign]
        racks[path_of(facility, node)[:-1]].append(_node(node, workloads, holds.get(node.name), meter))
    return {
        "name": plan.fleet.name,
        "read_at": plan.now,
        "racks": [{"where": dict(path), "nodes": racks[path]} for path in sorted(racks, key=lambda it: (not it, it))],
        "servers": servers,
        "on_cpu": [it for it in servers if it["backend"] in ("cpu", "partial")],
        "unplaced": {name: why for name, why in plan.unplaced.items() if name not in plan.unknown},
        "unknown": dict(plan.unknown),
        "pending": list(map(str, plan.steps)),
        "power": meter.report(),
        "cost": cost_of(plan.fleet, {name: plan.requests[name] for name in plan.allocations}, None),
        "traffic": traffic,
    }
