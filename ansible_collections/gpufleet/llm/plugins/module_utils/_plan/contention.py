"""How much each card is wanted, so that a server with a choice takes the one that others need least."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from .._model.requests import DeviceRequest
from .demands import Demand
from .refusals import barred
from .room import Room
from .slots import binding_for

_Wish = tuple[DeviceRequest, tuple[object, ...]]


class Contention:
    def __init__(self, rooms: Mapping[str, Room]) -> None:
        self.rooms = rooms
        self._serving: dict[_Wish, dict[str, list[str]]] = {}
        self._weights: dict[str, dict[str, float]] = {}
        self._cheapest: dict[_Wish, dict[str, float]] = {}

    def _wishes(self, demand: Demand) -> list[_Wish]:
        wishes = [(request, demand.reach) for request in demand.server.requests]
        for wish in (wish for wish in wishes if wish not in self._serving):
            self._serving[wish] = {
                name: [slot.id for slot in room.slots if binding_for(wish[0], slot)]
                for name, room in self.rooms.items()
                if not barred(demand, room.node)
            }
        return wishes

    def _choices(self, wish: _Wish) -> int:
        return sum(map(len, self._serving[wish].values()))

    def weigh(self, demands: Iterable[Demand]) -> None:
        """A request that few cards serve weighs more on each of them."""
        self._weights, self._cheapest = defaultdict(lambda: defaultdict(float)), {}
        for wish, times in Counter(wish for demand in demands for wish in self._wishes(demand)).items():
            weight = times * wish[0].count / max(1, self._choices(wish))
            for node, slots in self._serving[wish].items():
                for slot in slots:
                    self._weights[node][slot] += weight

    def on(self, room: Room) -> Mapping[str, float]:
        return self._weights[room.node.name]

    def fewest_choices(self, demand: Demand) -> float:
        return min(map(self._choices, self._wishes(demand)), default=float("inf"))

    def prices(self, demand: Demand) -> Counter[str]:
        """By node, what the least wanted cards that serve the demand weigh."""
        total: Counter[str] = Counter()
        for wish in self._wishes(demand):
            if wish not in self._cheapest:
                self._cheapest[wish] = {
                    node: round(min((self._weights[node][slot] for slot in slots), default=0), 6)
                    for node, slots in self._serving[wish].items()
                }
            total.update(self._cheapest[wish])
        return total
