"""The state of a node's cards as shared, unchanging values, and what it costs to take from one.

A state's worth is its free share of cards, weighted by the pressure of the requests that could still use it. Taking
the card that loses least worth gives best fit, keeps wanted cards for those who need them, and keeps nodes whole for
servers with many cards.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from ....module_utils._allocate.closeness import close_choices, distance
from ....module_utils._allocate.requests import NodeSelector
from ....module_utils._allocate.scarcity import CardType, Offers, RequestClass
from ....module_utils._allocate.slots import Free, binding_for

_FAR = 100  # cards that belong together outweigh any packing
_LARGER = 1e-9  # of equals, the smaller card; per MiB


class _Pressure:
    """Of the requests for so many cards of one type."""

    def __init__(self, by_size: dict[int | None, float]) -> None:
        self.whole = by_size.pop(None, 0.0)
        self.sizes = sorted(size for size in by_size if size is not None)
        self.up_to = [0.0, *itertools.accumulate(by_size[size] for size in self.sizes)]

    def on(self, free: Free) -> float:
        return self.whole * free.whole + self.up_to[bisect.bisect_right(self.sizes, free.mib)]


class Candidate:
    """One slot, with what is left of it."""

    __slots__ = ("free", "in_groups", "share", "type", "worth")

    def __init__(self, card_type: CardType, free: Free, pressures: dict[int, _Pressure], scale: float) -> None:
        self.type, self.free = card_type, free
        share = card_type.share_of(None if free.whole else free.mib)
        by_count = {count: share * it * scale for count, pressure in pressures.items() if (it := pressure.on(free))}
        self.share = share if by_count else 0.0  # what nobody can use is lost already
        self.worth = by_count.pop(1, 0.0) + _LARGER * free.whole * card_type.total_mib
        self.in_groups = by_count  # its worth to requests for several cards, by their count


class DeviceState:
    """A node's slots. Nodes in the same state share one."""

    def __init__(self, selectors: frozenset[NodeSelector], candidates: tuple[Candidate, ...]) -> None:
        self.selectors, self.candidates = selectors, candidates
        self.share = sum([candidate.share for candidate in candidates])
        self.group_sizes = Counter([count for candidate in candidates for count in candidate.in_groups])
        self.with_room = [it for it in dict.fromkeys(candidates) if it.free.mib]

    @cached_property
    def summary(self) -> dict[tuple[str, CardType | None], int]:
        """By type, or None for all: how many are whole, and the most MiB free on any slot and on a shared one."""
        found: dict[tuple[str, CardType | None], int] = defaultdict(int)
        for candidate in self.candidates:
            mib, whole = candidate.free
            for card_type in (candidate.type, None):
                found["whole", card_type] += whole
                found["free", card_type] = max(found["free", card_type], mib)
            found["hole", candidate.type] = max(found["hole", candidate.type], 0 if whole else mib)
        return found

    @cached_property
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
        self._pressures: dict[CardType, dict[int, _Pressure]] = {}
        self._candidates: dict[tuple[CardType, Free], Candidate] = {}
        self._states: dict[tuple[frozenset[NodeSelector], tuple[Candidate, ...]], DeviceState] = {}

    def _pressures_on(self, card_type: CardType) -> dict[int, _Pressure]:
        if card_type not in self._pressures:
            by_count: dict[int, dict[int | None, float]] = defaultdict(dict)
            for (taken_mib, count), pressure in card_type.wanted.items():
                by_count[count][taken_mib] = pressure
            self._pressures[card_type] = {count: _Pressure(by_size) for count, by_size in by_count.items()}
        return self._pressures[card_type]

    def candidate(self, card_type: CardType, free: Free) -> Candidate:
        key = card_type, free
        if key not in self._candidates:
            self._candidates[key] = Candidate(card_type, free, self._pressures_on(card_type), self.scale)
        return self._candidates[key]

    def state(self, selectors: frozenset[NodeSelector], candidates: tuple[Candidate, ...]) -> DeviceState:
        key = selectors, candidates
        return self._states.get(key) or self._states.setdefault(key, DeviceState(*key))

    def candidate_after(self, candidate: Candidate, taken_mib: int | None) -> Candidate:
        return self.candidate(candidate.type, candidate.free.after(taken_mib))

    def after(self, state: DeviceState, slots: Sequence[int], taken_mib: Sequence[int | None]) -> DeviceState:
        candidates = list(state.candidates)
        for at, taken in zip(slots, taken_mib):
            candidates[at] = self.candidate_after(candidates[at], taken)
        return self.state(state.selectors, tuple(candidates))


class Moves(dict[DeviceState, tuple[Move, ...]]):
    """By state, the ways to serve some requests from it, the cheapest first. Worked out when first asked for."""

    def __init__(
        self, device_states: DeviceStates, request_class: RequestClass, device_requests: Sequence[tuple[int, Offers]]
    ) -> None:
        super().__init__()
        self.device_states, self.request_class, self.device_requests = device_states, request_class, device_requests
        self.selector = request_class.example.selector
        self.cards = sum(count for count, __ in device_requests)
        self.whole_cards = sum(count for count, offers in device_requests if None in offers.values())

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
        for candidate in state.with_room:
            if candidate.type in offers and candidate.free.has(taken := offers[candidate.type]):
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

    def _go_together(self, types: Sequence[CardType]) -> bool:
        request = self.request_class.example
        devices = (device for device in request.server.device_requests for __ in range(device.count))
        bound = [
            (got, it.example.card) for device, it in zip(devices, types) if (got := binding_for(device, it.example))
        ]
        return len(set(types)) == 1 or not request.refusal(types[0].platform, bound)

    def _several(self, state: DeviceState) -> list[Move]:
        candidates = state.candidates
        ranked = sorted(
            range(len(candidates)),
            key=lambda at: (candidates[at].free.whole, candidates[at].worth, candidates[at].free.mib),
        )
        rows = []
        for count, offers in self.device_requests:
            fitting = (
                at
                for at in ranked
                if candidates[at].type in offers and candidates[at].free.has(offers[candidates[at].type])
            )
            rows.append((count, {at: ranked.index(at) for at in fitting}))
            if len(rows[-1][1]) < count:
                return []
        cards, moves = [candidate.type.example.card for candidate in candidates], []
        each = [offers for count, offers in self.device_requests for __ in range(count)]
        for slots in close_choices(rows, cards, lambda way: self._go_together([candidates[at].type for at in way])):
            taken = tuple(offers[candidates[at].type] for offers, at in zip(each, slots))
            left = self.device_states.after(state, slots, taken)
            cost = round(state.worth - left.worth, 12) + _FAR * distance([cards[at] for at in slots])
            moves.append(Move(cost, left.share, slots, taken))
        return moves
