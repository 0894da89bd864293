"""The state of a node's cards as shared, unchanging values, and what it costs to take from one.

A state's worth is its free share of cards, weighted by the pressure of the requests that could still use it. Taking
the card that loses least worth gives best fit, keeps wanted cards for those who need them, and keeps nodes whole for
servers with many cards.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ....module_utils._allocate.closeness import close_choices, distance
from ....module_utils._allocate.requests import Reach
from ....module_utils._allocate.scarcity import CardType, Offers

_FAR = 100  # cards that belong together outweigh any packing
_LARGER = 1e-9  # of equals, the smaller card; per MiB


class Spot:
    """One slot, with what is left of it."""

    __slots__ = ("free_mib", "in_groups", "share", "type", "whole", "worth")

    def __init__(self, card_type: CardType, free_mib: int, whole: bool, scale: float) -> None:
        self.type, self.free_mib, self.whole = card_type, free_mib, whole
        share = card_type.share_of(None if whole else free_mib)
        by_count: dict[int, float] = defaultdict(float)
        for (taken_mib, count), pressure in card_type.wanted.items():
            if self.has(taken_mib):
                by_count[count] += share * pressure * scale
        self.share = share if by_count else 0.0  # what nobody can use is lost already
        self.worth = by_count.pop(1, 0.0) + _LARGER * whole * card_type.total_mib
        self.in_groups = dict(by_count)  # its worth to requests for several cards, by their count

    def has(self, taken_mib: int | None) -> bool:
        return self.whole if taken_mib is None else taken_mib <= self.free_mib


class Deck:
    """A node's slots. Nodes in the same state share one."""

    __slots__ = ("group_sizes", "reaches", "share", "spots")

    def __init__(self, reaches: frozenset[Reach], spots: tuple[Spot, ...]) -> None:
        self.reaches, self.spots = reaches, spots
        self.share = sum([spot.share for spot in spots])
        self.group_sizes = Counter([count for spot in spots for count in spot.in_groups])

    @property
    def worth(self) -> float:
        usable = {count: (size - size % count) / size for count, size in self.group_sizes.items()}
        in_groups = (worth * usable[count] for spot in self.spots for count, worth in spot.in_groups.items())
        return sum(spot.worth for spot in self.spots) + sum(in_groups)


class Move(NamedTuple):
    cost: float
    share_left: float
    slots: tuple[int, ...]  # in the order of the requests
    taken_mib: tuple[int | None, ...]


class Decks:
    """Makes each state once."""

    def __init__(self, scale: float) -> None:
        self.scale = scale
        self._spots: dict[tuple[CardType, int, bool], Spot] = {}
        self._decks: dict[tuple[frozenset[Reach], tuple[Spot, ...]], Deck] = {}

    def spot(self, card_type: CardType, free_mib: int, whole: bool) -> Spot:
        key = card_type, free_mib, whole
        return self._spots.get(key) or self._spots.setdefault(key, Spot(*key, self.scale))

    def deck(self, reaches: frozenset[Reach], spots: tuple[Spot, ...]) -> Deck:
        key = reaches, spots
        return self._decks.get(key) or self._decks.setdefault(key, Deck(*key))

    def spot_after(self, spot: Spot, taken_mib: int | None) -> Spot:
        return self.spot(spot.type, 0 if taken_mib is None else spot.free_mib - taken_mib, False)

    def after(self, deck: Deck, slots: Sequence[int], taken_mib: Sequence[int | None]) -> Deck:
        spots = list(deck.spots)
        for at, taken in zip(slots, taken_mib):
            spots[at] = self.spot_after(spots[at], taken)
        return self.deck(deck.reaches, tuple(spots))


class Moves(dict[Deck, tuple[Move, ...]]):
    """By deck, the ways to serve some requests from it, the cheapest first. Worked out when first asked for."""

    def __init__(self, decks: Decks, reach: Reach, requests: Sequence[tuple[int, Offers]]) -> None:
        super().__init__()
        self.decks, self.reach, self.requests = decks, reach, requests
        self.cards = sum(count for count, __ in requests)

    def __missing__(self, deck: Deck) -> tuple[Move, ...]:
        if self.reach not in deck.reaches:
            found = []
        elif self.cards == 0:
            found = [Move(0, deck.share, (), ())]
        else:
            found = self._one_card(deck) if self.cards == 1 else self._several(deck)
        self[deck] = moves = tuple(sorted(found, key=lambda move: move.cost) if len(found) > 1 else found)
        return moves

    def _one_card(self, deck: Deck) -> list[Move]:
        offers, moves = self.requests[0][1], []
        for spot in dict.fromkeys(deck.spots) if deck.share else ():
            if spot.type in offers and spot.has(taken := offers[spot.type]):
                left = self.decks.spot_after(spot, taken)
                cost = spot.worth - left.worth
                for count, worth in spot.in_groups.items():
                    if count not in left.in_groups and deck.group_sizes[count] % count == 0:
                        cost += worth * count
                moves.append(Move(cost, deck.share - spot.share + left.share, (deck.spots.index(spot),), (taken,)))
        return moves

    def _several(self, deck: Deck) -> list[Move]:
        spots = deck.spots
        ranked = sorted(range(len(spots)), key=lambda at: (spots[at].whole, spots[at].worth, spots[at].free_mib))
        rows = []
        for count, offers in self.requests:
            fitting = (at for at in ranked if spots[at].type in offers and spots[at].has(offers[spots[at].type]))
            rows.append((count, {at: ranked.index(at) for at in fitting}))
            if len(rows[-1][1]) < count:
                return []
        cards, moves = [spot.type.example.card for spot in spots], []
        each = [offers for count, offers in self.requests for __ in range(count)]
        for slots in close_choices(rows, cards):
            taken = tuple(offers[spots[at].type] for offers, at in zip(each, slots))
            left = self.decks.after(deck, slots, taken)
            cost = round(deck.worth - left.worth, 12) + _FAR * distance([cards[at] for at in slots])
            moves.append(Move(cost, left.share, slots, taken))
        return moves
