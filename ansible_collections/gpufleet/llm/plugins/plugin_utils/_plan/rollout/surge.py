"""Which servers can be warm before their predecessors stop. They get another port, so it takes a gateway."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ....module_utils._allocate.dependency_order import Change, order_changes
from ....module_utils._allocate.devices import diff_devices
from ....module_utils._allocate.node_state import Room
from ....module_utils._allocate.requests import Demand
from ....module_utils._model.allocation import Seat
from ....module_utils._model.facts import Holder, Node
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.instance import split_replica
from ....module_utils._model.schema import evolve
from ..limits.account import load_for
from ..limits.power import running_meter
from ..placement import Placement
from .routing import Router
from .waves import Wave


def _growth(old: Holder | None, seat: Seat) -> Seat:
    """What a seat holds beyond what its server held."""
    if old is None:
        return seat
    attach, port = diff_devices(old.devices, seat.devices).attach, None if seat.port == old.port else seat.port
    return Seat(seat.node, max(0, seat.cpus - old.cpus), max(0, seat.memory_mib - old.memory_mib), attach, port)


def _may_overlap(demand: Demand, old: Holder) -> bool:
    server = demand.server
    one_port = server.port is not None and server.port.first == server.port.last
    # Two servers must not write to one volume.
    alone = server.volumes or server.replaces or any(not it.read_only for it in server.host_paths)
    return demand.rules.surge and old.status == "running" and server.state == "started" and not (one_port or alone)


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
        self.rooms = {name: Room(nodes[name], fleet.name) for name in changes}
        self.growth: dict[str, Seat] = {}
        for name, room in self.rooms.items():
            for holder in room.node.instances:
                room.hold(holder)
            for change in changes[name]:
                if change.new:
                    self._grow(change.name, change.new, placement.current[change.name].holder if change.old else None)

    def _grow(self, name: str, seat: Seat, old: Holder | None) -> None:
        room, demand = self.rooms[seat.node], self.placement.chosen[name]
        self.growth[name] = more = _growth(old, seat)
        room.take(name, more)
        if old is None or more.cpus or more.devices:
            self.meter.take(seat.node, load_for(demand, room.cards_of(more.devices)))

    def overlap(self, name: str, *, spare_cards: bool) -> Seat | None:
        """Take a whole seat beside the old one, if there is room. `settle` gives back the difference."""
        planned, demand = self.placement.seats[name], self.placement.chosen[name]
        room, more = self.rooms[planned.node], self.growth[name]
        counted = load_for(demand, room.cards_of(more.devices)) if more.cpus or more.devices else None
        room.release(name, more)
        if counted:
            self.meter.release(planned.node, counted)
        wanted = evolve(demand, planned_cards=tuple(it.id for it in planned.devices))
        seat = room.fit(wanted, None, {}, may_mix=False)
        if isinstance(seat, Seat) and (spare_cards or seat.devices == planned.devices):
            load = load_for(demand, room.cards_of(seat.devices))
            if not self.meter.refuse(seat.node, load):
                room.take(name, seat)
                self.meter.take(seat.node, load)
                return seat
        self._grow(name, planned, self.placement.current[name].holder)
        return None

    def settle(self, name: str, seat: Seat) -> None:
        room = self.rooms[seat.node]
        room.release(name, seat)
        self.meter.release(seat.node, load_for(self.placement.chosen[name], room.cards_of(seat.devices)))
        self._grow(name, seat, self.placement.current[name].holder)


def surges(
    fleet: Fleet,
    nodes: Mapping[str, Node],
    placement: Placement,
    changes: Mapping[str, Sequence[Change]],
    waves: Sequence[Wave],
    disruptive: set[str],
    now: float | None,
) -> dict[str, Seat]:
    """The new seats of those that can. Only an instance's sole replica takes spare cards for it."""
    router = Router(fleet, nodes)
    if not router.gateways or not disruptive:
        return {}
    entangled: dict[str, set[str]] = defaultdict(set)
    for node, here in changes.items():
        for group in (it for it in order_changes(nodes[node], here) if it.after or len(it.members) > 1):
            entangled[node].update(group.members, group.after)
    running = Counter(split_replica(name)[0] for name, it in placement.current.items() if it.holder.status == "running")
    peak, found = _Peak(fleet, nodes, placement, changes, now), {}
    for wave in waves:
        seats = {}
        for node, name in wave.changes:
            if name in disruptive and name not in entangled[node] and router.is_routed((node, name)):
                old = placement.current[name]
                if old.node.name == node and _may_overlap(placement.chosen[name], old.holder):
                    seats[name] = peak.overlap(name, spare_cards=running[split_replica(name)[0]] == 1)
        for name, seat in seats.items():
            if seat:
                found[name] = seat
                peak.settle(name, seat)
    return found
