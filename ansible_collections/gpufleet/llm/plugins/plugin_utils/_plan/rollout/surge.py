"""Which servers can be warm before their predecessors stop. They get another port, so it takes a gateway."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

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
from .waves import Wave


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


def _claims(
    fleet: Fleet, placement: Placement, leaving: Sequence[str], running: Counter[str], sole: set[str]
) -> dict[str, int]:
    """One replica of each instance that a wave would leave unserved. The higher its claim, the sooner it gets room."""
    serving: dict[str, set[str]] = {}
    for name in leaving:
        if placement.current[name].workload.is_serving:
            serving.setdefault(split_replica(name)[0], set()).add(name)
    last = (min(names) for instance, names in serving.items() if len(names) == running[instance] or names & sole)
    return {name: 2 if fleet.refuses_downtime(placement.chosen[name].rules) else 1 for name in last}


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
    for wave in waves:
        allocations = {}
        claims = _claims(fleet, placement, [name for __, name in wave.changes if name in disruptive], running, sole)
        for node, name in sorted(wave.changes, key=lambda it: -claims.get(it[1], 0)):
            if name in disruptive and router.is_routed((node, name)):
                old = placement.current[name]
                if old.node.name == node and _may_overlap(placement.chosen[name], old.workload):
                    allocations[name] = peak.overlap(name, spare_cards=name in sole)
        for name, allocation in allocations.items():
            if allocation:
                found[name] = allocation
                peak.settle(name, allocation)
    return found
