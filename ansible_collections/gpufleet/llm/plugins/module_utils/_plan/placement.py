"""Choosing a node, cards and a port for every server. The controller plans with this, and the node rechecks with it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from .._model.facts import Holder, Node
from .._model.fleet import Facility, split_replica
from .._model.requests import SLICED
from .._model.schema import suggest
from .contention import Contention
from .demands import Demand
from .refusals import Refusal, barred, summarise
from .room import Room, Seat, replaced_by


@dataclass(frozen=True)
class Copy:
    """A server that exists."""

    node: Node
    holder: Holder


@dataclass(frozen=True)
class Placement:
    seats: Mapping[str, Seat]
    unplaced: Mapping[str, str]
    current: Mapping[str, Copy]


def copies_of(owner: str, nodes: Iterable[Node]) -> list[Copy]:
    return [Copy(node, held) for node in nodes if node.reachable for held in node.instances if held.owner == owner]


class _Attempt:
    """One pass over the demands. Those in `displaced` cannot stay, so what they hold is not free yet."""

    def __init__(
        self,
        owner: str,
        nodes: Sequence[Node],
        facility: Facility,
        current: Mapping[str, Copy],
        displaced: Mapping[str, Refusal],
        leaving: Collection[tuple[str, str]],
    ) -> None:
        self.nodes, self.facility, self.current, self.displaced = nodes, facility, current, displaced
        self.staying = {name: copy for name, copy in current.items() if name not in displaced}
        self.rooms = {node.name: Room(node, owner) for node in nodes if node.reachable}
        self.seats: dict[str, Seat] = {}
        self.unplaced: dict[str, str] = {}
        self.cannot_stay: dict[str, Refusal] = {}
        self.replicas: dict[str, Counter[tuple[str | None, ...]]] = defaultdict(Counter)
        self.refused: dict[tuple[object, ...], dict[str, Refusal]] = defaultdict(dict)
        self.contention = Contention(self.rooms)
        replanned = {(copy.node.name, name) for name, copy in self.staying.items()}
        for room in self.rooms.values():
            for holder in room.node.instances:
                where = (room.node.name, holder.name)
                if holder.owner != owner or (where not in replanned and where not in leaving):
                    room.hold(holder)

    def run(self, demands: Sequence[Demand]) -> None:
        # First everything keeps what still serves it, so that no change can take it away.
        self.contention.weigh(demands)
        retained = {}
        for demand in demands:
            if copy := self.staying.get(demand.name):
                room = self.rooms[copy.node.name]
                retained[demand.name] = room.retained(demand, copy.holder, self.contention.on(room))
                room.take(demand.name, retained[demand.name])
                self._count(demand, copy.node)
        self.contention.weigh(
            demand
            for demand in demands
            if demand.name not in retained
            or len(retained[demand.name].devices) < sum(request.count for request in demand.server.requests)
        )
        for demand in sorted(demands, key=self._urgency):
            if demand.name in retained:
                self._stay(demand, retained[demand.name])
            else:
                self._seat_anew(demand)

    def _urgency(self, demand: Demand) -> tuple[object, ...]:
        """By priority; then what exists; then what has the fewest choices; then the largest."""
        server, rules = demand.server, demand.rules
        return (
            -rules.priority,
            demand.name not in self.staying,
            rules.node is None,
            self.contention.fewest_choices(demand),
            not rules.selector,
            all(request.sharing in SLICED for request in server.requests),
            -sum(request.count for request in server.requests),
            -sum(request.memory for request in server.requests if isinstance(request.memory, int)),
            -server.memory,
            -server.cpus,
            split_replica(demand.name),
        )

    def _domain(self, demand: Demand, node: Node) -> tuple[str | None, ...]:
        level, levels = demand.rules.spread, self.facility.levels
        if level is None:
            return ()
        if level == "node":
            return (node.name,)
        return tuple(node.labels.get(name) for name in levels[: levels.index(level) + 1])

    def _count(self, demand: Demand, node: Node) -> None:
        self.replicas[split_replica(demand.name)[0]][self._domain(demand, node)] += 1

    def _stay(self, demand: Demand, retained: Seat) -> None:
        copy = self.staying[demand.name]
        room = self.rooms[copy.node.name]
        room.release(demand.name, retained)
        fit = room.fit(demand, copy.holder, self.contention.on(room))
        if isinstance(fit, Refusal):
            self.cannot_stay[demand.name] = fit
            room.take(demand.name, retained)
        else:
            self.seats[demand.name] = fit
            room.take(demand.name, fit)

    def _unknowable(self, demand: Demand) -> str | None:
        """Why no node can be chosen at all."""
        pinned = demand.rules.node
        if pinned and all(node.name != pinned for node in self.nodes):
            return f'there is no node "{pinned}". {suggest(pinned, (node.name for node in self.nodes), "nodes")}'
        if demand.name in self.current and not pinned:
            return None
        hidden = [node.name for node in self.nodes if not node.reachable and not barred(demand, node)]
        if hidden:
            return (
                f"it may already run on {', '.join(hidden[:5])}, which could not be read. "
                "Run again when every node answers, or pin it with `node`."
            )
        return None

    def _seat_anew(self, demand: Demand) -> None:
        if problem := self._unknowable(demand):
            self.unplaced[demand.name] = problem
            return
        old = self.current.get(demand.name)
        replicas = self.replicas[split_replica(demand.name)[0]]
        server = demand.server
        needs = (server.requests, server.cpus, server.memory, server.port, server.replaces)
        refused, prices = self.refused[needs, demand.reach], self.contention.prices(demand)
        rooms = [self.rooms[demand.rules.node]] if demand.rules.node else list(self.rooms.values())
        refusals = []
        for room in sorted(
            rooms,
            key=lambda room: (
                not replaced_by(server, room.node),
                room.node.name != demand.rules.prefer_node,
                replicas[self._domain(demand, room.node)],
                # A server with no cards keeps off the CPUs beside wanted ones.
                prices[room.node.name] if server.requests else max(self.contention.on(room).values(), default=0),
                room.free_cards(),
            ),
        ):
            if old and old.node is room.node:
                refusals.append(self.displaced[demand.name])
                continue
            # A room only fills up, so needs that it has refused once it refuses again.
            known = refused.get(room.node.name) or barred(demand, room.node)
            fit = known or room.fit(demand, None, self.contention.on(room))
            if isinstance(fit, Seat):
                self.seats[demand.name] = fit
                room.take(demand.name, fit)
                self._count(demand, room.node)
                return
            refused[room.node.name] = fit
            refusals.append(fit)
        self.unplaced[demand.name] = summarise(refusals)


def place(
    owner: str,
    demands: Sequence[Demand],
    nodes: Sequence[Node],
    leaving: Collection[tuple[str, str]] = (),
    facility: Facility | None = None,
) -> Placement:
    """Seat every demand. `leaving` has the (node, name) of this owner's servers that are being removed."""
    nodes = sorted(nodes, key=lambda node: node.name)
    demands = sorted(demands, key=lambda demand: split_replica(demand.name))
    wanted = {demand.name: demand for demand in demands}
    # Of two copies the one that the rules allow stays, and then the one verified last.
    copies = sorted(
        (copy for copy in copies_of(owner, nodes) if copy.holder.name in wanted),
        key=lambda copy: (not barred(wanted[copy.holder.name], copy.node), copy.holder.verified_at or 0),
    )
    current = {copy.holder.name: copy for copy in copies}
    displaced = {name: bar for name, copy in current.items() if (bar := barred(wanted[name], copy.node))}
    while True:
        attempt = _Attempt(owner, nodes, facility or Facility(), current, displaced, leaving)
        attempt.run(demands)
        if not attempt.cannot_stay:
            return Placement(dict(sorted(attempt.seats.items())), dict(sorted(attempt.unplaced.items())), current)
        displaced = {**displaced, **attempt.cannot_stay}
