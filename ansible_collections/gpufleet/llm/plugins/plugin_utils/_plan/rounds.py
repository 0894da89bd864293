"""More waves for what a plan leaves unplaced, where its rollout frees more than its placement could count on.

A server that starts beside its predecessor gives up its port, and may give up its cards. And a port that one host
frees is of use to another on the same loopback only in a later wave.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from ...module_utils._allocate.filters import platform_of
from ...module_utils._model.allocation import Allocation
from ...module_utils._model.facts import Node, Workload
from ...module_utils._model.fleet import Fleet
from ...module_utils._model.server import Server, spec_hash
from .allocator import loopback_of
from .outcome import untouched
from .plan import Plan, draft_plan


def as_started(owner: str, server: Server, allocation: Allocation, node: Node, old: Workload | None) -> Workload:
    """`old` is the server as it ran on that node."""
    return Workload(
        name=server.name,
        owner=owner,
        cpus=server.cpus,
        memory_mib=server.memory,
        watts=server.watts,
        devices=allocation.devices,
        port=allocation.port,
        status="running" if server.state == "started" else "stopped",
        protect=server.protect,
        spec_hash=spec_hash(server, owner),
        runtime=platform_of(node, old).runtime,
        member=allocation.member,
    )


def _started(plan: Plan, name: str) -> Workload:
    allocation, old = plan.allocations[name], plan.current.get(name)
    stays = old.workload if old and old.node.name == allocation.node else None
    return as_started(plan.fleet.name, plan.requests[name].server, allocation, plan.nodes[allocation.node], stays)


def nodes_after(plan: Plan) -> list[Node]:
    held: dict[str, list[Workload]] = defaultdict(list)
    taken_over = set()
    for name, allocation in plan.allocations.items():
        held[allocation.node].append(started := _started(plan, name))
        if started.is_serving:
            taken_over.add((allocation.node, allocation.takes_over))
    for node, workload in untouched(plan):
        if not (workload.foreign and (node.name, workload.name) in taken_over):
            held[node.name].append(workload)
    served = {(loopback_of(node), it.port) for node in plan.nodes.values() for it in node.instances if it.is_serving}
    return [
        replace(
            node,
            instances=tuple(held[name]),
            listening=tuple(port for port in node.listening if (loopback_of(node), port) not in served),
        )
        for name, node in plan.nodes.items()
    ]


def _joined(first: Plan, then: Plan) -> Plan:
    return replace(
        then,
        nodes=first.nodes,
        current=first.current,
        undeclared=first.undeclared,
        unfinished=first.unfinished,
        allocations={name: first.allocations.get(name, it) for name, it in then.allocations.items()},
        requests={**then.requests, **first.requests},
        steps=first.steps + then.steps,
        waves=first.waves + then.waves,
        disruptive=first.disruptive | then.disruptive,
        surging=first.surging | then.surging,
    )


def plan_in_rounds(fleet: Fleet, facts: Sequence[Node], now: float | None, frozen: Collection[str]) -> Plan:
    plan = last = draft_plan(fleet, facts, now, frozen)
    shares_ports = len(set(map(loopback_of, facts))) < len(facts)
    while last.unplaced and (last.surging or (shares_ports and any(it.action != "create" for it in last.steps))):
        last = draft_plan(fleet, nodes_after(plan), plan.now, frozen)
        placed = plan.allocations.keys()
        # A server changes at most once in a run.
        if not last.steps or any(it.instance in placed for it in last.steps) or not placed <= last.allocations.keys():
            break
        plan = _joined(plan, last)
    return plan
