"""Why servers found no node. Nodes that fail alike are counted together, and only the nearest is looked at closely."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ....module_utils._allocate.fit_errors import Refusal, barred, summarise
from ....module_utils._allocate.requests import Demand, Reach
from ....module_utils._allocate.scarcity import Wish
from ....module_utils._allocate.slots import is_named
from ....module_utils._model.allocation import Seat
from ....module_utils._model.facility import Hold
from ..packing.bins import Bin, Kind
from ..packing.device_state import Deck
from ..packing.packer import Packer

Counted = list[tuple[Refusal, int]]


def on_hold(node: str, hold: Hold) -> Refusal:
    state = ("drained" if hold.drain else "on hold") + (f" ({hold.reason})" if hold.reason else "")
    return Refusal(state, f"{node} is {state}", 10**4, "are")


class Explainer:
    """`packer` must be fresh: its bins show the rooms as they are."""

    def __init__(self, packer: Packer, holds: Mapping[str, Hold], displaced: Mapping[str, Refusal]) -> None:
        self.packer, self.seating, self.holds, self.displaced = packer, packer.seating, holds, displaced
        self._closed: dict[Reach, Counted] = {}
        self._card_lacks: dict[tuple[Wish, Deck], tuple[object, float]] = {}

    def explain(self, demands: Sequence[Demand]) -> Iterator[tuple[str, str]]:
        limits = self.seating.limits
        for kind in self.packer.kinds_of(demands):
            why = (limits and limits.quota.refuse(kind.example)) or summarise(self._refusals(kind))
            yield from ((demand.name, why) for demand in kind.members)

    def _closed_to(self, demand: Demand) -> Counted:
        """The nodes that it may not have, whatever is free there."""
        if demand.reach not in self._closed:
            names = [demand.reach.node] if demand.reach.node else list(self.seating.rooms)
            self._closed[demand.reach] = [
                (refusal, 1)
                for name in names
                if (
                    refusal := barred(demand, self.seating.rooms[name].node)
                    or (on_hold(name, self.holds[name]) if name in self.holds else None)
                )
            ]
        return self._closed[demand.reach]

    def _card_lack(self, kind: Kind, deck: Deck) -> tuple[object, float]:
        """What decks that lack cards in the same way have in common, and how far this one is from fitting."""
        wish = kind.wish
        if (wish, deck) not in self._card_lacks:
            request, (count, offers) = wish.example.server.requests[0], wish.requests[0]
            named = [it for it in {spot.type for spot in deck.spots} if is_named(request, it.example)]
            spots = [spot for spot in deck.spots if spot.type in offers]
            fitting = sum(spot.has(offers[spot.type]) for spot in spots)
            alike = (
                bool(named),
                bool(spots) or not all(wish.example.unfit(it.example) for it in named),
                fitting >= count,
            )
            roomiest = max((spot.free_mib / spot.type.total_mib for spot in spots), default=0)
            self._card_lacks[wish, deck] = deck if len(wish.requests) > 1 else alike, -fitting - roomiest
        return self._card_lacks[wish, deck]

    def _lacks(self, kind: Kind) -> Iterator[tuple[object, float, Bin, int]]:
        """(what is lacking, by how much, a bin, how many bins)."""
        for deck, groups in self.packer.yard.states.items():
            if kind.moves.reach not in deck.reaches:
                continue
            for (cpus, memory_mib), bins in groups.items():
                (first,) = itertools.islice(bins, 1)
                if not kind.moves[deck]:
                    yield (*self._card_lack(kind, deck), first, len(bins))
                elif cpus < kind.cpus:
                    yield "cpus", -cpus, first, len(bins)
                elif memory_mib < kind.memory_mib:
                    yield "memory", -memory_mib, first, len(bins)
                else:
                    yield from ((it, 0, it, 1) for it in bins)

    def _refusals(self, kind: Kind) -> Counted:
        counts: Counter[object] = Counter()
        nearest: dict[object, tuple[float, Bin]] = {}
        for lack, distance, it, bins in self._lacks(kind):
            counts[lack] += bins
            if lack not in nearest or distance < nearest[lack][0]:
                nearest[lack] = distance, it
        found = [(self._refusal(kind, it), counts[lack]) for lack, (__, it) in nearest.items()]
        # Its own node says best why it cannot stay; but it is counted once.
        if kind.avoid and (own := self.displaced.get(kind.example.name)) and len(self.seating.rooms) == 1:
            return [(own, 1)]
        return [*self._closed_to(kind.example), *found]

    def _refusal(self, kind: Kind, it: Bin) -> Refusal:
        demand, limits = kind.example, self.seating.limits
        if it.name == kind.avoid and demand.name in self.displaced:
            return self.displaced[demand.name]
        moves = kind.moves[it.deck] if kind.cpus <= it.cpus and kind.memory_mib <= it.memory_mib else ()
        if limits and moves and (refusal := limits.refuse(demand, it.name, it.cards(moves[0].slots))):
            return refusal
        fit = self.seating.fit(demand, it.name)
        if isinstance(fit, Seat):
            return Refusal(
                "room only after this plan", f"{it.name} has room once the other changes are made; run again", 0
            )
        return fit
