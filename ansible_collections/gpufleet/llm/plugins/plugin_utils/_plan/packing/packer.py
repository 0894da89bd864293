"""Placing many new servers at once, so that little is stranded."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from ....module_utils._allocate.allocator import Copy, Seating
from ....module_utils._allocate.fit_errors import Refusal
from ....module_utils._allocate.node_state import Room
from ....module_utils._allocate.requests import Demand
from ....module_utils._allocate.scarcity import CardType, Wish
from ....module_utils._model.allocation import Seat
from ....module_utils._model.cards import Binding
from ....module_utils._model.facility import Facility
from ....module_utils._model.instance import split_replica
from ....module_utils._model.server import DEFAULT_PORTS
from ..limits.domains import domain_at
from .bins import Bin, Item, Kind, micro
from .bundles import Lot, bundle
from .device_state import Decks, Moves
from .local_search import Reshuffle
from .node_index import Yard

_RESHUFFLE_STEPS = 6000


class Packer:
    """`pack` once for each priority, the highest first, and then `commit`. The rooms must not change in between."""

    def __init__(
        self,
        seating: Seating,
        facility: Facility,
        demands: Sequence[Demand],
        closed: Collection[str],
        current: Mapping[str, Copy],
    ) -> None:
        self.seating, self.facility, self.current = seating, facility, current
        types = {it for here in seating.market.types.values() for it in here.values()}
        mean_pressure = sum(sorted(it.pressure * it.supply for it in types)) / max(1, sum(it.supply for it in types))
        self.decks = Decks(1 / mean_pressure if mean_pressure else 1)
        sized = [(size, it.server) for it in demands if (size := seating.market.wish(it).size)]
        cards = sum(size for size, __ in sized) or 1
        cpus, memory_mib = sum(micro(it.cpus) for __, it in sized), sum(it.memory for __, it in sized)
        bins = (self._bin(room) for name, room in seating.rooms.items() if name not in closed)
        self.yard = Yard(bins, cpus / cards, memory_mib / cards)
        self.packed: list[Kind] = []
        # Time grows with a fleet's size, and a large fleet has little to gain here.
        self.steps_left = _RESHUFFLE_STEPS * 200 // (200 + len(demands))
        self._moves: dict[tuple[Wish, ...], Moves] = {}
        self._turns: dict[Kind, list[Bin]] = defaultdict(list)  # where particular kinds went, in order
        self._replicas: dict[str, list[str]] = defaultdict(list)
        for name, seat in seating.seats.items():
            self._replicas[split_replica(name)[0]].append(seat.node)

    def _bin(self, room: Room) -> Bin:
        market, name = self.seating.market, room.node.name
        typed = ((slot, market.types[name][slot.id]) for slot in room.slots)
        spots = tuple(self.decks.spot(it, room.free_mib(slot, it.total_mib), room.is_whole(slot)) for slot, it in typed)
        return Bin(room, self.decks.deck(market.reaches[name], spots), self.decks, self.seating.limits)

    def moves(self, *wishes: Wish) -> Moves:
        """Several wishes are slices that are to share a card."""
        if wishes not in self._moves:
            requests = wishes[0].requests
            if len(wishes) > 1:
                offers = [wish.requests[0][1] for wish in wishes]
                common = (it for it in offers[0] if all(it in each for each in offers))
                requests = ((1, {it: sum(each[it] or 0 for each in offers) for it in common}),)
            self._moves[wishes] = Moves(self.decks, wishes[0].example.reach, requests)
        return self._moves[wishes]

    def kinds_of(self, demands: Sequence[Demand]) -> list[Kind]:
        kinds: dict[tuple[object, ...], Kind] = {}
        # Where equals compete, every instance gets its first replica before any gets its second.
        for demand in sorted(demands, key=lambda demand: split_replica(demand.name)[::-1]):
            server, rules, wish = demand.server, demand.rules, self.seating.market.wish(demand)
            old = self.current.get(demand.name)
            avoid = old.node.name if old else None
            pooled = rules.pool and (rules.pool, rules.tier, demand.amounts, old and demand.name)
            spread = rules.spread and split_replica(demand.name)[0]
            key = (
                wish,
                server.cpus,
                server.memory,
                server.port,
                server.watts,
                rules.prefer_node,
                spread,
                pooled,
                avoid,
            )
            if key not in kinds:
                kinds[key] = Kind([], wish, self.moves(wish), micro(server.cpus), server.memory, avoid)
            kinds[key].members.append(demand)
            kinds[key].left += 1
        return list(kinds.values())

    def pack(self, demands: Sequence[Demand]) -> list[Demand]:
        """Returns those that do not fit. What an earlier call has placed keeps a place."""
        kinds = self.kinds_of(demands)
        for __, alike in itertools.groupby(sorted(kinds, key=_scarcity), key=_scarcity):
            self._pack_alike(list(alike))
        if any(kind.left for kind in kinds):
            # Moving the earlier ones could open a place that one of their own should have had.
            movable = () if any(kind.left for kind in self.packed) else set(self.packed)
            self.steps_left -= Reshuffle(self.yard, kinds, movable).run(self.steps_left)
            for kind in sorted(kinds, key=lambda kind: -kind.wish.size):
                self._place(kind)
        self.packed += kinds
        return [demand for kind in kinds for demand in kind.members[len(kind.members) - kind.left :]]

    def _weight(self, kinds: Sequence[Kind]) -> float:
        """Cores and memory, against what a card usually comes with."""
        cpus = sum(kind.cpus for kind in kinds) / (self.yard.ample_cpus or 10**6)
        return max(cpus, sum(kind.memory_mib for kind in kinds) / (self.yard.ample_memory or 4096))

    def _pack_alike(self, kinds: list[Kind]) -> None:
        """Kinds with as many cards to choose from."""
        kinds.sort(key=lambda kind: (not kind.is_particular, -kind.wish.size, -self._weight([kind])))
        for kind in kinds:
            if kind.is_particular or kind.moves.cards > 1:
                self._place(kind)
        singles = [kind for kind in kinds if kind.left and not kind.is_particular and kind.moves.cards == 1]
        for kind in singles:
            if kind.wish.is_one_slice:
                self._place(kind, holes=True)
        for lot in self._lots([kind for kind in singles if kind.left]):
            self._put(lot.kinds, lot.times)
        for kind in kinds:
            self._place(kind)

    def _lots(self, kinds: Sequence[Kind]) -> list[Lot]:
        """The fullest lots that there are cards for, the heaviest first; then the rest."""
        free: Counter[CardType] = Counter()
        for deck, groups in self.yard.states.items() if kinds else ():
            bins = sum(map(len, groups.values()))
            for spot in (spot for spot in deck.spots if spot.whole):
                free[spot.type] += bins
        lots = []
        slices: dict[tuple[object, int], dict[Kind, int]] = defaultdict(dict)
        for kind in kinds:
            offers = kind.wish.requests[0][1]
            commonest = max(offers, key=free.__getitem__, default=None)
            if commonest and (size := offers[commonest]):
                slices[kind.moves.reach, commonest.total_mib][kind] = size
            else:
                lots.append(Lot((kind,), kind.left, 1))
        lots += [lot for (__, card_mib), sizes in slices.items() for lot in bundle(sizes, card_mib)]
        cards = sum(free[it] for it in {it for kind in kinds for it in kind.wish.requests[0][1]})
        first, rest = [], []
        for lot in sorted(lots, key=lambda lot: (-lot.fill, self._weight(lot.kinds))):
            times = min(cards, lot.times)
            cards -= times
            first.append(lot._replace(times=times))
            rest.append(lot._replace(times=lot.times - times))
        return [lot for lot in (*sorted(first, key=lambda lot: -self._weight(lot.kinds)), *rest) if lot.times]

    def _place(self, kind: Kind, *, holes: bool = False) -> None:
        limits, rules = self.seating.limits, kind.example.rules
        if not kind.left or (limits and limits.quota.refuse(kind.example)):
            return
        nodes = self._replicas[split_replica(kind.example.name)[0]] if rules.spread else []
        preferred = self.yard.bins.get(rules.prefer_node or "")
        while preferred and kind.left and preferred.try_kind(kind):
            self.yard.file(preferred)
            self._turns[kind].append(preferred)
            nodes.append(preferred.name)
        if not rules.spread:
            self._put([kind], kind.left, holes=holes)
            return
        on_node, in_domain = Counter(nodes), Counter(self._domain(node, rules.spread) for node in nodes)

        def rank(it: Bin) -> tuple[int, int]:
            return in_domain[self._domain(it.name, rules.spread)], on_node[it.name]

        for it in self.yard.place([kind], kind.moves, kind.left, rank=rank):
            self._turns[kind].append(it)
            nodes.append(it.name)
            on_node[it.name] += 1
            in_domain[self._domain(it.name, rules.spread)] += 1

    def _put(self, kinds: Sequence[Kind], times: int, *, holes: bool = False) -> None:
        if times:
            list(self.yard.place(kinds, self.moves(*(kind.wish for kind in kinds)), times, holes=holes))

    def _domain(self, node: str, level: str | None) -> tuple[str | None, ...]:
        return domain_at(self.facility, self.seating.rooms[node].node, level) if level else ()

    def commit(self) -> list[Demand]:
        """Seat what is packed. Returns the rare demand whose range of ports others have used up."""
        places: dict[Kind, list[tuple[Bin, Item]]] = defaultdict(list)
        for it in self.yard.bins.values():
            for item in it.items:
                places[item.kind].append((it, item))
        seated: list[tuple[Demand, tuple[Bin, Item]]] = []
        for kind in self.packed:
            # Low numbers get the first choices, so that the replicas that a scale-down leaves are still spread.
            rest = {it: list(here) for it, here in itertools.groupby(places[kind], key=lambda place: place[0])}
            first = [rest[it].pop(0) for it in self._turns[kind]]
            seated += zip(kind.members, [*first, *itertools.chain(*rest.values())])
        # The narrowest range chooses its port first.
        seated.sort(key=lambda pair: (ports := pair[0].server.port or DEFAULT_PORTS).last - ports.first)
        return [demand for demand, (it, item) in seated if not self._seat(demand, it, item)]

    def _seat(self, demand: Demand, it: Bin, item: Item) -> bool:
        server, port = demand.server, it.room.port_for(demand.server)
        if isinstance(port, Refusal):
            it.lift([item])
            return False
        sharings = (request.sharing for request in server.requests for __ in range(request.count))
        chosen = sorted(zip(item.slots, sharings, item.taken_mib))
        slots = it.room.slots
        devices = tuple(Binding(slots[at].id, sharing, taken or slots[at].memory_mib) for at, sharing, taken in chosen)
        self.seating.sit(demand, Seat(it.name, server.cpus, server.memory, devices, port))
        return True


def _scarcity(kind: Kind) -> tuple[bool, bool, int]:
    """What is tied to a node goes first, then what has the fewest cards to choose from. No cards go last."""
    rules = kind.example.rules
    return rules.node is None, rules.prefer_node is None, kind.wish.choices
