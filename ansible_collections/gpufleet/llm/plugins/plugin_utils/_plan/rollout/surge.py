"""Which servers can be warm before their predecessors stop. They get another port, so it takes a gateway."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from ....module_utils._allocate.allocator import replicas_of
from ....module_utils._allocate.choice import CardChoice
from ....module_utils._allocate.dependency_order import Change
from ....module_utils._allocate.node_state import allocation_of, growth
from ....module_utils._allocate.ports import PortRequest
from ....module_utils._allocate.requests import PlacementRequest
from ....module_utils._model.allocation import Allocation
from ....module_utils._model.facts import Node, Workload
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.instance import split_replica
from ....module_utils._model.schema import evolve
from ..allocator import empty_states
from ..limits.account import draw_for
from ..limits.power import running_meter
from ..placement import Placement
from .routing import Router
from .waves import Wave, Where


def may_have_a_successor(request: PlacementRequest, old: Workload) -> bool:
    """One that starts while it runs on, here or elsewhere."""
    server = request.server
    # What it has written stays on its node, and two servers must not write there at once.
    alone = server.volumes or server.replaces or any(not it.read_only for it in server.host_paths)
    return request.rules.surge and old.status == "running" and server.state == "started" and not alone


def _may_overlap(request: PlacementRequest, old: Workload) -> bool:
    ports = request.server.port
    return may_have_a_successor(request, old) and (ports is None or ports.first < ports.last)


class _Peak:
    """The most that the rollout holds at any time: all that runs, and all that is added to it."""

    def __init__(
        self,
        fleet: Fleet,
        nodes: Mapping[str, Node],
        placement: Placement,
        changes: Mapping[str, Sequence[Change]],
        now: float | None,
    ) -> None:
        self.placement, self.meter = placement, running_meter(fleet.facility, list(nodes.values()), now)
        self.node_states = empty_states(fleet.name, nodes.values())
        self.growth: dict[str, Allocation] = {}
        for name, node_state in self.node_states.items():
            for workload in node_state.node.instances:
                node_state.hold(workload)
            for change in changes.get(name, ()):
                if change.new:
                    self._grow(change.name, change.new, placement.current[change.name].workload if change.old else None)

    def _grow(self, name: str, allocation: Allocation, old: Workload | None) -> None:
        node_state, request = self.node_states[allocation.node], self.placement.chosen[name]
        self.growth[name] = more = growth(allocation_of(node_state.node, old) if old else None, allocation)
        node_state.take(name, more)
        if old is None or more.cpus or more.devices:
            self.meter.take(allocation.node, draw_for(request, node_state.cards_of(more.devices)))

    def overlap(self, name: str, *, spare_cards: bool) -> Allocation | None:
        """Take a whole allocation beside the old one, if there is room. `settle` gives back the difference."""
        planned, request = self.placement.allocations[name], self.placement.chosen[name]
        node_state, more = self.node_states[planned.node], self.growth[name]
        counted = draw_for(request, node_state.cards_of(more.devices)) if more.cpus or more.devices else None
        node_state.release(name, more)
        if counted:
            self.meter.release(planned.node, counted)
        wanted, old = (
            evolve(request, planned_cards=tuple(it.id for it in planned.devices)),
            self.placement.current[name],
        )
        # It keeps its runtime, and nothing else.
        successor = Workload(name, runtime=old.workload.runtime)
        allocation = CardChoice(node_state, wanted, successor, {}).allocation(may_mix=False)
        if isinstance(allocation, Allocation) and (spare_cards or allocation.devices == planned.devices):
            ports = node_state.ports.match([(PortRequest(planned.node, request.ports), f"{node_state.owner}/{name}")])
            allocation = evolve(allocation, port=ports[0] if ports else None)
            load = draw_for(request, node_state.cards_of(allocation.devices))
            if not self.meter.refuse(allocation.node, load):
                node_state.take(name, allocation)
                self.meter.take(allocation.node, load)
                return allocation
        self._grow(name, planned, self.placement.current[name].workload)
        return None

    def settle(self, name: str, allocation: Allocation) -> None:
        node_state = self.node_states[allocation.node]
        node_state.release(name, allocation)
        self.meter.release(
            allocation.node, draw_for(self.placement.chosen[name], node_state.cards_of(allocation.devices))
        )
        self._grow(name, allocation, self.placement.current[name].workload)


def _served(
    fleet: Fleet, nodes: Mapping[str, Node], placement: Placement, waves: Sequence[Wave]
) -> Iterator[Mapping[str, set[Where]]]:
    """Each instance's replicas that serve as each wave begins."""
    serving: dict[str, set[Where]] = defaultdict(set)
    for replica in (it for it in replicas_of(fleet.name, nodes.values()) if it.workload.is_serving):
        serving[split_replica(replica.workload.name)[0]].add(replica.where)
    for wave in waves:
        yield serving
        for node, name in (*wave.changes, *wave.departures):
            serving[split_replica(name)[0]].discard((node, name))
        for node, name in wave.changes:
            if name in placement.allocations and placement.chosen[name].server.state == "started":
                serving[split_replica(name)[0]].add((node, name))


def _claims(fleet: Fleet, at_risk: Mapping[str, Collection[Where]]) -> list[list[Where]]:
    """First instances that refuse downtime, then those with the least choice. Each tries its quietest node first."""
    rivals = Counter(node for replicas in at_risk.values() for node, __ in replicas)
    order = sorted(at_risk, key=lambda it: (not fleet.refuses_downtime(fleet.instances[it]), len(at_risk[it]), it))
    return [sorted(at_risk[instance], key=lambda it: (rivals[it[0]], it)) for instance in order]


def surges(
    fleet: Fleet,
    nodes: Mapping[str, Node],
    placement: Placement,
    changes: Mapping[str, Sequence[Change]],
    waves: Sequence[Wave],
    disruptive: set[str],
    now: float | None,
) -> dict[str, Allocation]:
    """The new allocations of those that can. Only a sole replica takes spare cards."""
    router = Router(fleet, nodes)
    if not router.gateways or not disruptive:
        return {}
    running = Counter(split_replica(name)[0] for name, it in placement.current.items() if it.workload.is_serving)
    sole = {it for it in disruptive if running[split_replica(it)[0]] == 1 or placement.chosen[it].rules.replicas == 1}
    peak, found = _Peak(fleet, nodes, placement, changes, now), {}
    for wave, serving in zip(waves, _served(fleet, nodes, placement, waves)):
        stopping = {it for it in wave.changes if it[1] in disruptive or it[1] not in placement.allocations}
        able = {
            (node, name): split_replica(name)[0]
            for node, name in wave.changes
            if name in disruptive and placement.current[name].node.name == node and router.is_routed((node, name))
            if _may_overlap(placement.chosen[name], placement.current[name].workload)
        }
        at_risk = {it: able.keys() & serving[it] for it in set(able.values()) if serving[it] <= stopping}
        allocations: dict[str, Allocation | None] = {}
        # One successor keeps an instance up. The other replicas share what is left.
        for replicas in (*_claims(fleet, at_risk), *([it] for it in able)):
            for name in (name for __, name in replicas if name not in allocations):
                allocations[name] = peak.overlap(name, spare_cards=name in sole)
                if allocations[name]:
                    break
        for name, allocation in allocations.items():
            if allocation:
                found[name] = allocation
                peak.settle(name, allocation)
    return found
