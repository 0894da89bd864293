"""A sole replica behind a gateway, with no room for its successor beside it, changes by moving to another node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from ipaddress import ip_address
from itertools import islice

from ...module_utils._allocate.choice import CardChoice
from ...module_utils._allocate.node_state import NodeState
from ...module_utils._allocate.requests import PlacementRequest
from ...module_utils._allocate.slots import Slot, binding_for, slice_mib
from ...module_utils._model.allocation import Allocation
from ...module_utils._model.facts import Node
from ...module_utils._model.fleet import Fleet
from ...module_utils._model.instance import replica_name
from ...module_utils._model.requests import DeviceRequest
from ...module_utils._model.server import Server, fetch_key
from .allocator import empty_states
from .filters.nodes import barred
from .limits.account import draw_for
from .limits.domains import holds_by_node
from .limits.power import running_meter
from .plan import Plan
from .rollout.gateways import gateways_of
from .rollout.impact import impacts
from .rollout.routing import Router
from .rollout.surge import may_have_a_successor
from .rounds import nodes_after, plan_in_rounds

_MOST_MISSES = 16  # plans that are made and turn out no better


def _outages(plan: Plan) -> set[str]:
    return {name for name, it in impacts(plan).items() if it.effect == "outage" and not it.asked}


def is_one_nodes(bind: str) -> bool:
    return bind not in ("private", "docker") and not (ip_address(bind).is_loopback or ip_address(bind).is_unspecified)


def _free_to_move(plan: Plan, router: Router, instance: str) -> bool:
    name, rules = replica_name(instance, 1), plan.fleet.instances[instance]
    if rules.replicas != 1 or rules.node or name not in plan.disruptive:
        return False
    old = plan.current[name]
    is_tied = old.workload.protect or rules.protect or not may_have_a_successor(plan.requests[name], old.workload)
    return router.is_routed((old.node.name, name)) and not is_tied and not is_one_nodes(plan.requests[name].server.bind)


def _might_hold(state: NodeState, server: Server) -> bool:
    """Quick, and never false for a node that has room."""

    def is_free(device: DeviceRequest, slot: Slot) -> bool:
        binding = binding_for(device, slot)
        return binding is not None and state.free(slot).has(slice_mib(binding))

    has_cards = all(any(is_free(device, slot) for slot in state.slots) for device in server.device_requests)
    return has_cards and not state.fits(Allocation(state.node.name, server.cpus, server.memory, ()))


class _Room:
    """What a plan leaves free. A server that moves frees its place for the next."""

    def __init__(self, plan: Plan, router: Router) -> None:
        self.plan, self.router, nodes = plan, router, nodes_after(plan)
        self.states, holds = empty_states(plan.fleet.name, nodes), holds_by_node(plan.fleet.facility, nodes)
        self.meter = running_meter(plan.fleet.facility, nodes, plan.now)
        for state in self.states.values():
            for workload in state.node.instances:
                state.hold(workload)
        self.open = dict.fromkeys(name for name in self.states if name not in holds)
        self.candidates: dict[object, dict[str, None]] = {}  # by the size of a server

    def _candidates(self, server: Server) -> Collection[str]:
        size = server.device_requests, server.cpus, server.memory
        left = self.candidates.get(size, self.open)
        self.candidates[size] = dict.fromkeys(name for name in left if _might_hold(self.states[name], server))
        return self.candidates[size]

    def _take(self, request: PlacementRequest, state: NodeState) -> bool:
        if barred(request, state.node) or not self.router.would_reach(request.server, state.node):
            return False
        allocation = CardChoice(state, request, None, {}).allocation(may_mix=False)
        if not isinstance(allocation, Allocation):
            return False
        draw = draw_for(request, state.cards_of(allocation.devices))
        if self.meter.refuse(allocation.node, draw):
            return False
        state.take(request.name, allocation)
        self.meter.take(allocation.node, draw)
        return True

    def move(self, request: PlacementRequest, but: Collection[str]) -> str | None:
        """To the node that is returned."""
        server, home = request.server, self.plan.allocations[request.name]
        keys = {fetch_key(server, it) for it in server.models}
        lacks = {name: not keys.isdisjoint(self.states[name].node.lacking) for name in self._candidates(server)}
        for name in sorted(lacks, key=lambda it: (it != request.rules.prefer_node, lacks[it])):
            # Nothing is downloaded into a store of the user's only to spare a restart.
            is_closed = name in but or name == home.node or (lacks[name] and server.models_dir)
            if not is_closed and self._take(request, self.states[name]):
                self.states[home.node].release(request.name, home)
                for candidates in self.candidates.values() if home.node in self.open else ():
                    candidates[home.node] = None
                return name
        return None


def _destinations(plan: Plan, tried: Mapping[str, Collection[str]]) -> Iterator[tuple[str, str]]:
    """For each instance that would be down, a node that the plan leaves with room for it."""
    router = Router(plan.fleet, plan.nodes)
    if movable := [it for it in _outages(plan) if _free_to_move(plan, router, it)]:
        room = _Room(plan, router)
        for instance in sorted(movable, key=lambda it: (-plan.fleet.instances[it].priority, it)):
            if node := room.move(plan.requests[replica_name(instance, 1)], tried.get(instance, ())):
                yield instance, node


def _is_better(new: Plan, old: Plan) -> bool:
    left_out = new.unplaced.keys() <= old.unplaced.keys() and new.refused.keys() <= old.refused.keys()
    return left_out and _outages(new) < _outages(old)


def plan_with_moves(fleet: Fleet, facts: Sequence[Node], now: float | None, frozen: Collection[str]) -> Plan:
    """Each such instance is planned as if it named its destination, so that a move keeps to every rule."""
    plan = plan_in_rounds(fleet, facts, now, frozen)
    tried: dict[str, set[str]] = defaultdict(set)
    most, misses = None, 0
    while misses < _MOST_MISSES and plan.disruptive and gateways_of(fleet, plan.nodes):
        moves = list(islice(_destinations(plan, tried), most))
        if not moves:
            break
        pinned = {name: replace(fleet.instances[name], node=node) for name, node in moves}
        then = plan_in_rounds(replace(plan.fleet, instances={**plan.fleet.instances, **pinned}), facts, now, frozen)
        if _is_better(then, plan):
            plan, most = then, most and 2 * most
            continue
        most, misses = len(moves) // 2 or None, misses + 1
        if len(moves) == 1:
            tried[moves[0][0]].add(moves[0][1])
    return replace(plan, fleet=fleet)
