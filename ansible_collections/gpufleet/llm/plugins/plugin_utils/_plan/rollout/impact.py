"""The worst that a rollout does to each instance's service."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ....module_utils._allocate.allocator import replicas_of
from ....module_utils._model.gateway import Gateway, Route
from ....module_utils._model.instance import split_replica
from ....module_utils._model.member import follows
from ..plan import Plan
from .gateways import gateways_of, removals
from .routing import hidden_routes
from .waves import Where


@dataclass(frozen=True)
class Impact:
    effect: str  # none, reduced or outage
    why: str
    asked: bool = False  # the spec says that it is to end, or nothing can prevent it


def _instance(where: Where) -> str:
    return split_replica(where[1])[0]


def _unverified(plan: Plan) -> set[Where]:
    """Where a killed run has stopped a server, and may have started its successor. That goes, whatever it serves."""
    replicas = (it for it in replicas_of(plan.fleet.name, plan.nodes.values()) if not follows(it.workload.member))
    return {it.where for it in replicas if it.workload.status == "interrupted"}


def _served(plan: Plan) -> tuple[Counter[str], Counter[str], Counter[str]]:
    """By instance, how many replicas serve before the rollout, at the worst moment, and after it."""
    replicas = replicas_of(plan.fleet.name, plan.nodes.values())
    serving = {it.where for it in replicas if it.workload.takes_requests}
    before = Counter(map(_instance, serving))
    now, least = before.copy(), before.copy()

    def stop(stopping: Iterator[Where]) -> None:
        for where in stopping:
            if where in serving:
                serving.remove(where)
                now[_instance(where)] -= 1
                least[_instance(where)] = min(least[_instance(where)], now[_instance(where)])

    for wave in plan.waves:
        stop(filter(plan.stops_in_place, wave.changes))
        for where in (it for it in wave.changes if it not in plan.followers):
            if where not in serving and plan.is_allocated(where) and plan.requests[where[1]].server.state == "started":
                serving.add(where)
                now[_instance(where)] += 1
        stop(iter(wave.departures))
    return before, least, now


def _judged(before: int, least: int, after: int, *, routed: bool, wanted: bool) -> Impact:
    if before == 0:
        return Impact("none", "no replica serves yet")
    if after == 0 and wanted:
        return Impact("outage", "its last serving replica is removed, and no other can take its place")
    if after == 0:
        return Impact("outage", "it is stopped or removed", asked=True)
    if least == 0 and before > 1:
        return Impact("outage", f"its {before} replicas are down at once")
    if least == 0:
        way = "as it cannot start beside its predecessor" if routed else "and there is no gateway"
        return Impact("outage", f"its only replica restarts in place, {way}")
    if least < min(before, after):
        return Impact("reduced", f"{least} of its {before} replicas {'serves' if least == 1 else 'serve'} for a while")
    if after < before:
        return Impact("reduced", f"it goes from {before} replicas to {after}")
    return Impact("none", "no replica stops before another serves in its place")


def _unread(plan: Plan, gateways: Iterable[Gateway]) -> Iterator[Route]:
    return (route for it in gateways for route in hidden_routes(it, plan.nodes))


def _late_drains(plan: Plan) -> Counter[str]:
    """By instance, the replicas on unread nodes that close as a gateway catches up with its record."""
    behind = (it for it in gateways_of(plan.fleet, plan.nodes).values() if it.drift)
    closing = {it.name for it in _unread(plan, behind) if it.draining}
    if closing:  # one that has moved loses nothing
        closing -= {
            it.where[1] for it in replicas_of(plan.fleet.name, plan.nodes.values()) if it.workload.takes_requests
        }
    return Counter(split_replica(it)[0] for it in closing)


def _left_draining(before: int, least: int) -> Impact:
    why = "an interrupted run has left a drain on a node that cannot be read"
    if least == 0:
        return Impact("outage", f"{why}, and no other replica is known to serve", asked=True)
    return Impact("reduced", f"{least} of its {before} replicas {'serves' if least == 1 else 'serve'}, as {why}")


def impacts(plan: Plan) -> dict[str, Impact]:
    """For each instance that has a step, a change to undo or a drain to finish, or loses its gateway."""
    gone, closing = removals(plan.fleet, plan.nodes), _late_drains(plan)
    if not (plan.steps or plan.unfinished or gone or closing):
        return {}
    (before, least, after), gateways = _served(plan), gateways_of(plan.fleet, plan.nodes)
    found = {}
    for name in sorted({split_replica(step.instance)[0] for step in plan.steps}):
        declared = plan.fleet.instances.get(name)
        wanted = bool(declared and declared.replicas and declared.state == "started")
        found[name] = _judged(before[name], least[name], after[name], routed=bool(gateways), wanted=wanted)
    for name, count in Counter(map(_instance, _unverified(plan))).items():
        if not before[name]:
            found[name] = Impact("outage", "an interrupted change has left no verified replica", asked=True)
        elif name not in found or found[name].effect != "outage":
            found[name] = _judged(
                before[name] + count, least[name], after[name] + count, routed=bool(gateways), wanted=True
            )
    for name in sorted(it for it in closing if it not in found or found[it].effect != "outage"):
        found[name] = _left_draining(before[name] + closing[name], least[name])
    for name, allocation in plan.allocations.items():
        instance = split_replica(name)[0]
        if allocation.takes_over and instance in found and not least[instance] and after[instance]:
            found[instance] = Impact("outage", f"it takes over from {allocation.takes_over}, which stops first")
    if gone and len(gone) == len(gateways):
        unreached = Impact("outage", "the gateway is removed, so only its own ports are left", asked=True)
        served = {*before, *(split_replica(it.name)[0] for it in _unread(plan, gateways.values()))}
        found = {
            **dict.fromkeys(sorted(served), unreached),
            **{name: it for name, it in found.items() if it.effect == "outage" or name not in served},
        }
    return found
