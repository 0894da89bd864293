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
from ....module_utils._allocate.requests import NodeSelector
from ....module_utils._allocate.scarcity import CardType, Offers

_FAR = 100  # cards that belong together outweigh any packing
_LARGER = 1e-9  # of equals, the smaller card; per MiB


class Candidate:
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


class DeviceState:
    """A node's slots. Nodes in the same state share one."""

    __slots__ = ("candidates", "group_sizes", "selectors", "share")

    def __init__(self, selectors: frozenset[NodeSelector], candidates: tuple[Candidate, ...]) -> None:
        self.selectors, self.candidates = selectors, candidates
        self.share = sum([candidate.share for candidate in candidates])
        self.group_sizes = Counter([count for candidate in candidates for count in candidate.in_groups])

    @property
    def worth(self) -> float:
        usable = {count: (size - size % count) / size for count, size in self.group_sizes.items()}
        in_groups = (
            worth * usable[count] for candidate in self.candidates for count, worth in candidate.in_groups.items()
        )
        return sum(candidate.worth for candidate in self.candidates) + sum(in_groups)


class Move(NamedTuple):
    cost: float
    share_left: float
    slots: tuple[int, ...]  # in the order of the requests
    taken_mib: tuple[int | None, ...]


class DeviceStates:
    """Makes each state once."""

    def __init__(self, scale: float) -> None:
        self.scale = scale
        self._candidates: dict[tuple[CardType, int, bool], Candidate] = {}
        self._states: dict[tuple[frozenset[NodeSelector], tuple[Candidate, ...]], DeviceState] = {}

    def candidate(self, card_type: CardType, free_mib: int, whole: bool) -> Candidate:
        key = card_type, free_mib, whole
        return self._candidates.get(key) or self._candidates.setdefault(key, Candidate(*key, self.scale))

    def state(self, selectors: frozenset[NodeSelector], candidates: tuple[Candidate, ...]) -> DeviceState:
        key = selectors, candidates
        return self._states.get(key) or self._states.setdefault(key, DeviceState(*key))

    def candidate_after(self, candidate: Candidate, taken_mib: int | None) -> Candidate:
        return self.candidate(candidate.type, 0 if taken_mib is None else candidate.free_mib - taken_mib, False)

    def after(self, state: DeviceState, slots: Sequence[int], taken_mib: Sequence[int | None]) -> DeviceState:
        candidates = list(state.candidates)
        for at, taken in zip(slots, taken_mib):
            candidates[at] = self.candidate_after(candidates[at], taken)
        return self.state(state.selectors, tuple(candidates))


class Moves(dict[DeviceState, tuple[Move, ...]]):
    """By deck, the ways to serve some requests from it, the cheapest first. Worked out when first asked for."""

    def __init__(
        self, device_states: DeviceStates, selector: NodeSelector, device_requests: Sequence[tuple[int, Offers]]
    ) -> None:
        super().__init__()
        self.device_states, self.selector, self.device_requests = device_states, selector, device_requests
        self.cards = sum(count for count, __ in device_requests)

    def __missing__(self, state: DeviceState) -> tuple[Move, ...]:
        if self.selector not in state.selectors:
            found = []
        elif self.cards == 0:
            found = [Move(0, state.share, (), ())]
        else:
            found = self._one_card(state) if self.cards == 1 else self._several(state)
        self[state] = moves = tuple(sorted(found, key=lambda move: move.cost) if len(found) > 1 else found)
        return moves

    def _one_card(self, state: DeviceState) -> list[Move]:
        offers, moves = self.device_requests[0][1], []
        for candidate in dict.fromkeys(state.candidates) if state.share else ():
            if candidate.type in offers and candidate.has(taken := offers[candidate.type]):
                left = self.device_states.candidate_after(candidate, taken)
                cost = candidate.worth - left.worth
                for count, worth in candidate.in_groups.items():
                    if count not in left.in_groups and state.group_sizes[count] % count == 0:
                        cost += worth * count
                moves.append(
                    Move(
                        cost, state.share - candidate.share + left.share, (state.candidates.index(candidate),), (taken,)
                    )
                )
        return moves

    def _several(self, state: DeviceState) -> list[Move]:
        candidates = state.candidates
        ranked = sorted(
            range(len(candidates)), key=lambda at: (candidates[at].whole, candidates[at].worth, candidates[at].free_mib)
        )
        rows = []
        for count, offers in self.device_requests:
            fitting = (
                at for at in ranked if candidates[at].type in offers and candidates[at].has(offers[candidates[at].type])
            )
            rows.append((count, {at: ranked.index(at) for at in fitting}))
            if len(rows[-1][1]) < count:
                return []
        cards, moves = [candidate.type.example.card for candidate in candidates], []
        each = [offers for count, offers in self.device_requests for __ in range(count)]
        for slots in close_choices(rows, cards):
            taken = tuple(offers[candidates[at].type] for offers, at in zip(each, slots))
            left = self.device_states.after(state, slots, taken)
            cost = round(state.worth - left.worth, 12) + _FAR * distance([cards[at] for at in slots])
            moves.append(Move(cost, left.share, slots, taken))
        return moves
