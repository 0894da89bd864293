"""Seating servers one at a time, exactly. A node rechecks its orders with this, and a plan keeps what runs with it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._model.allocation import Seat
from .._model.cards import Binding
from .._model.facts import Holder, Node
from .._model.instance import split_replica
from .._model.requests import SLICED
from .._model.schema import evolve
from .devices import diff_devices
from .fit_errors import Refusal, summarise
from .node_state import Room
from .requests import Demand
from .scarcity import Market


@dataclass(frozen=True)
class Copy:
    """A server that exists."""

    node: Node
    holder: Holder


def copies_of(owner: str, nodes: Iterable[Node]) -> list[Copy]:
    return [Copy(node, held) for node in nodes if node.reachable for held in node.instances if held.owner == owner]


class Seating:
    """The account of all nodes. What `staying` and `leaving` hold is planned anew; all else stays taken."""

    def __init__(
        self,
        owner: str,
        demands: Sequence[Demand],
        nodes: Sequence[Node],
        staying: Mapping[str, Copy],
        leaving: Collection[tuple[str, str]],
        *,
        limits: Any = None,
        may_mix: bool = True,
    ) -> None:
        self.staying, self.limits, self.may_mix = staying, limits, may_mix
        self.rooms = {node.name: Room(node, owner) for node in nodes if node.reachable}
        self.market = Market(self.rooms, demands)
        self.seats: dict[str, Seat] = {}
        self.chosen: dict[str, Demand] = {}  # the variant that each seat is for
        self.unplaced: dict[str, str] = {}
        self.cannot_stay: dict[str, Refusal] = {}
        self._retained: dict[str, Seat] = {}
        replanned = {(copy.node.name, name) for name, copy in staying.items()}
        for room in self.rooms.values():
            for holder in room.node.instances:
                where = (room.node.name, holder.name)
                if holder.owner != owner or (where not in replanned and where not in leaving):
                    room.hold(holder)

    def retain(self, demands: Sequence[Demand]) -> list[Demand]:
        """Let everything keep what still serves it, so that no change can take it away. Returns the unseated."""
        waiting = [demand for demand in demands if not (demand.name in self.staying and self._keep(demand))]
        if changing := [demand for demand in waiting if demand.name in self.staying]:
            self.market.weigh(demands, ())
        for demand in changing:
            copy = self.staying[demand.name]
            room, likeliest = self.rooms[copy.node.name], _nearest_first(demand, copy.holder)[0]
            self._retained[demand.name] = room.retained(likeliest, copy.holder, self.market.pressures(copy.node.name))
            room.take(demand.name, self._retained[demand.name])
        if waiting:
            self.market.weigh(self.chosen.values(), waiting)
        return waiting

    def _keep(self, demand: Demand) -> bool:
        """Seat a server that has all it needs."""
        copy = self.staying[demand.name]
        old, room = copy.holder, self.rooms[copy.node.name]
        demand = _nearest_first(demand, old)[0]
        server = demand.server
        if server.cpus > old.cpus or server.memory > old.memory_mib or server.replaces:
            return False
        if not self.market.is_served(demand, copy.node.name, old.devices):
            return False
        if server.port is not None and not (old.port and old.port in server.port):
            return False
        if demand.planned_port not in (None, old.port):
            return False
        devices = room.as_bound_now(old.devices)
        seat = Seat(copy.node.name, server.cpus, server.memory, devices, old.port)
        if self.limits and self.limits.update(demand, copy, room.cards_of(devices), grows=False):
            return False
        self.sit(demand, seat)
        return True

    def sit(self, demand: Demand, seat: Seat) -> None:
        self.seats[demand.name], self.chosen[demand.name] = seat, demand
        self.rooms[seat.node].take(demand.name, seat)

    def fit(self, demand: Demand, node: str, old: Holder | None = None) -> Seat | Refusal:
        return self.rooms[node].fit(demand, old, self.market.pressures(node), may_mix=self.may_mix)

    def update(self, demand: Demand, copy: Copy, kept: Collection[Binding]) -> Refusal | None:
        """Seat a server where it runs, if it fits. The room must not count what it holds.

        Of its bindings only `kept` were set aside for it. Others may have been given away.
        """
        old, room, refusals = copy.holder, self.rooms[copy.node.name], []
        still = evolve(old, devices=tuple(it for it in old.devices if it in kept or room.has_room_for(it)))
        for variant in _nearest_first(demand, old):
            fit = self.fit(variant, copy.node.name, still)
            if isinstance(fit, Seat) and self.limits:
                grows = fit.cpus > old.cpus or bool(diff_devices(old.devices, fit.devices).attach)
                fit = self.limits.update(variant, copy, room.cards_of(fit.devices), grows=grows) or fit
            if isinstance(fit, Seat):
                self.sit(variant, fit)
                return None
            refusals.append(fit)
        return min(refusals, key=lambda refusal: refusal.distance)

    def stay(self, demand: Demand) -> None:
        copy, retained = self.staying[demand.name], self._retained[demand.name]
        self.rooms[copy.node.name].release(demand.name, retained)
        if refusal := self.update(demand, copy, retained.devices):
            self.cannot_stay[demand.name] = refusal
            self.rooms[copy.node.name].take(demand.name, retained)

    def seat_on(self, demand: Demand, node: str) -> Refusal | None:
        """Seat a server that is new to the node, if it fits."""
        refusals = []
        for variant in demand.variants:
            fit = self.fit(variant, node)
            if isinstance(fit, Seat) and self.limits:
                cards = self.rooms[node].cards_of(fit.devices)
                fit = self.limits.refuse(variant, node, cards) or fit
                if isinstance(fit, Seat):
                    self.limits.take(variant, node, cards)
            if isinstance(fit, Seat):
                self.sit(variant, fit)
                return None
            refusals.append(fit)
        return min(refusals, key=lambda refusal: refusal.distance)

    def takes_more(self, demand: Demand) -> bool:
        kept, server = self._retained.get(demand.name), demand.server
        return not kept or kept.cpus < server.cpus or len(kept.devices) < sum(it.count for it in server.requests)

    def urgency(self, demand: Demand) -> tuple[object, ...]:
        """What exists; then what has the fewest choices; then the largest."""
        server, wish = demand.server, self.market.wish(demand)
        return (
            demand.name not in self.staying,
            wish.choices,
            all(request.sharing in SLICED for request in server.requests),
            -wish.size,
            -server.memory,
            -server.cpus,
            split_replica(demand.name),
        )


def _nearest_first(demand: Demand, old: Holder) -> Sequence[Demand]:
    """A server keeps its number of cards while they hold its models."""
    if not demand.fallbacks:
        return (demand,)
    return sorted(demand.variants, key=lambda it: sum(each.count for each in it.server.requests) != len(old.devices))


def seat_on_node(
    owner: str, demands: Sequence[Demand], node: Node, leaving: Collection[tuple[str, str]], beside: Collection[str]
) -> Seating:
    """The servers in `beside` get a seat of their own, and what they hold stays taken."""
    demands = sorted(demands, key=lambda demand: split_replica(demand.name))
    names = {demand.name for demand in demands}.difference(beside)
    current = {copy.holder.name: copy for copy in copies_of(owner, [node]) if copy.holder.name in names}
    stuck: dict[str, Refusal] = {}
    while True:
        # What cannot stay keeps all that it holds, which the others must then do without.
        staying = {name: copy for name, copy in current.items() if name not in stuck}
        seating = Seating(owner, demands, [node], staying, leaving)
        for demand in sorted(seating.retain(demands), key=seating.urgency):
            if demand.name in staying:
                seating.stay(demand)
            elif refusal := stuck.get(demand.name) or seating.seat_on(demand, node.name):
                seating.unplaced[demand.name] = summarise([(refusal, 1)])
        if not seating.cannot_stay:
            return seating
        stuck.update(seating.cannot_stay)
