"""Which kinds of card serve which requests, and how much each kind is wanted.

A fleet has thousands of cards and servers but few kinds of either, so whatever can be is worked out once a kind.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Optional

from .._model.cards import Binding
from .._model.requests import SLICED
from .node_state import Room
from .requests import Demand, Reach
from .slots import Slot, binding_for

UNKNOWN_SIZE_MIB = 10**7  # a card that does not say takes any slice
Offers = Mapping["CardType", Optional[int]]  # the MiB that a request takes of each type that serves it; None for all


@dataclass(eq=False)
class CardType:
    """Slots that no demand can tell apart."""

    example: Slot
    total_mib: int
    share: float  # of a card; below one for a MIG device
    supply: int = 0
    wanted: dict[tuple[int | None, int], float] = field(default_factory=dict)  # pressure by (MiB taken, count)
    pressure: float = 0

    def share_of(self, taken_mib: int | None) -> float:
        return self.share if taken_mib is None else self.share * taken_mib / self.total_mib


@dataclass(eq=False)
class Wish:
    """What demands with the same requests, engine and reach can take."""

    example: Demand
    requests: tuple[tuple[int, Offers], ...]  # each with its count
    size: float  # in cards
    choices: int  # the slots that could serve its hardest request

    @property
    def is_one_slice(self) -> bool:
        requests = self.example.server.requests
        return len(requests) == 1 and requests[0].count == 1 and requests[0].sharing in SLICED


def _reaches_by_node(rooms: Mapping[str, Room], reaches: Iterable[Reach]) -> dict[str, frozenset[Reach]]:
    having: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name, room in rooms.items():
        for label in room.node.labels.items():
            having[label].add(name)
    found: dict[str, list[Reach]] = {name: [] for name in rooms}
    for reach in reaches:
        names = rooms.keys() & {reach.node} if reach.node else set(rooms)
        for name in names.intersection(*(having[label] for label in reach.labels)):
            found[name].append(reach)
    return {name: frozenset(here) for name, here in found.items()}


class Market:
    def __init__(self, rooms: Mapping[str, Room], demands: Sequence[Demand]) -> None:
        self.rooms, self.demands = rooms, demands
        variants = [(it.wish_key, it) for demand in demands for it in demand.variants]
        kinds = list(dict(variants).values())
        self.reaches = _reaches_by_node(rooms, {demand.reach for demand in kinds})
        self._named = {it.id.lower() for demand in kinds for it in demand.server.requests if it.id}
        self._known: dict[tuple[object, ...], CardType] = {}
        self._within: dict[Reach, list[CardType]] = defaultdict(list)
        self.types = {name: {slot.id: self._type(name, slot) for slot in room.slots} for name, room in rooms.items()}
        wishes = {demand.wish_key: self._wish(demand) for demand in kinds}
        # A key is slow to hash, and a demand is looked up often. Each variant has a server of its own.
        self._wishes = {id(demand.server): wishes[key] for key, demand in variants}

    def _type(self, node: str, slot: Slot) -> CardType:
        card = slot.card
        ids = self._named and self._named & {slot.id.lower(), card.id.lower(), (card.pci_address or "").lower()}
        what = (card.vendor, card.type, card.model, card.memory_mib, slot.memory_mib, slot.mig_profile, slot.is_mig)
        state = (card.mig is None, card.problem, card.driver_version, card.compute_capability, card.gfx)
        key = (self.reaches[node], what, state, card.power_limit_w, card.island, card.numa_node, *sorted(ids))
        if key not in self._known:
            total = slot.memory_mib or UNKNOWN_SIZE_MIB
            share = min(1, total / (card.memory_mib or total)) if slot.is_mig else 1
            self._known[key] = CardType(slot, total, share)
            for reach in self.reaches[node]:
                self._within[reach].append(self._known[key])
        found = self._known[key]
        found.supply += 1
        return found

    def _wish(self, demand: Demand) -> Wish:
        usable = [it for it in self._within[demand.reach] if demand.server.requests and not demand.unfit(it.example)]
        requests = []
        for request in demand.server.requests:
            bindings = ((it, binding_for(request, it.example)) for it in usable)
            offers = {it: got.memory_mib if request.sharing in SLICED else None for it, got in bindings if got}
            requests.append((request.count, offers))
        size = sum(
            count * max((it.share_of(taken) for it, taken in offers.items()), default=0) for count, offers in requests
        )
        choices = min((sum(it.supply for it in offers) for __, offers in requests), default=10**9)
        return Wish(demand, tuple(requests), size, choices)

    def wish(self, demand: Demand) -> Wish:
        return self._wishes[id(demand.server)]

    def is_served(self, demand: Demand, node: str, bound: Sequence[Binding]) -> bool:
        """True if these bindings plainly are what it asks for. False only means that it takes a closer look."""
        requests, types = self.wish(demand).requests, self.types[node]
        if len(requests) != 1:
            return not requests and not bound
        (count, offers), sharing = requests[0], demand.server.requests[0].sharing
        return len({it.id for it in bound}) == count == len(bound) and all(
            it.sharing == sharing and types.get(it.id) in offers and offers[types[it.id]] in (None, it.memory_mib)
            for it in bound
        )

    def weigh(self, settled: Iterable[Demand], waiting: Iterable[Demand]) -> None:
        """A request presses on the cards that serve it, and the harder the fewer they are.

        What waits presses on the free cards. What already runs presses on all, as a forecast of what will come.
        """
        free: dict[CardType, float] = defaultdict(float)
        for name, room in self.rooms.items():
            for slot in room.slots:
                card_type = self.types[name][slot.id]
                free[card_type] += card_type.share_of(room.free_mib(slot, card_type.total_mib))
        whole = {it: it.supply * it.share for it in free}
        for card_type in free:
            card_type.wanted = defaultdict(float)
        for demands, supply in ((settled, whole), (waiting, free)):
            for wish, times in Counter(map(self.wish, demands)).items():
                for count, offers in wish.requests:
                    among = max(1, sum(supply[it] for it in offers))
                    for it, taken in offers.items():
                        it.wanted[taken, count] += times * count * it.share_of(taken) / among
        for card_type in free:
            card_type.pressure = round(sum(card_type.wanted.values()), 9)

    def pressures(self, node: str) -> dict[str, float]:
        return {slot: card_type.pressure for slot, card_type in self.types[node].items()}
