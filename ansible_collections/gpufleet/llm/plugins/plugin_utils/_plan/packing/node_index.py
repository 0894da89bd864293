"""Finding the bins that have room without looking at each. It may offer one too many, and never one too few."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ....module_utils._allocate.requests import NodeSelector
from ....module_utils._allocate.scarcity import CardType, RequestClass
from ....module_utils._model.requests import PortRange
from ..limits.account import LimitAccount
from .bin_sets import BinAmounts, BinSet, union
from .bins import Bin, Group
from .device_state import DeviceState, Moves

_Filed = tuple[DeviceState, int, int]  # its cards, cores and memory


class NodeIndex:
    def __init__(self, bins: Iterable[Bin], limits: LimitAccount | None) -> None:
        self.in_order, self.limits = list(bins), limits
        self.bins = {it.name: it for it in self.in_order}
        self.sets = {it.name: 1 << at for at, it in enumerate(self.in_order)}
        self.selected: dict[NodeSelector, BinSet] = defaultdict(int)
        self.on_platform: dict[str, BinSet] = defaultdict(int)
        self.having: dict[CardType, BinSet] = defaultdict(int)
        self.alike: dict[_Filed, BinSet] = defaultdict(int)
        self.cpus, self.memory_mib, self._watts = BinAmounts(), BinAmounts(), BinAmounts()
        self.cards: dict[tuple[str, CardType | None], BinAmounts] = defaultdict(BinAmounts)  # as in DeviceState.summary
        self.whole: Counter[CardType] = Counter()
        self._filed: dict[Bin, _Filed] = {}
        # What refusals have taught. It holds until a limit is loosened.
        self._room_w: dict[Bin, int] = defaultdict(int)
        self._metered: BinSet = 0
        self._portless: dict[PortRange, BinSet] = defaultdict(int)
        for it in self.in_order:
            self.on_platform[it.platform] |= self.sets[it.name]
            for selector in it.state.selectors:
                self.selected[selector] |= self.sets[it.name]
            for candidate in it.state.candidates:
                self.having[candidate.type] |= self.sets[it.name]
            self.file(it)

    def first(self, bins: BinSet) -> Bin:
        return self.in_order[(bins & -bins).bit_length() - 1]

    def file(self, it: Bin) -> None:
        """After a bin has changed."""
        own, new = self.sets[it.name], (it.state, it.cpus, it.memory_mib)
        old = self._filed.get(it)
        if old == new:
            return
        if old:
            self.alike[old] ^= own
            if not self.alike[old]:
                del self.alike[old]
        self._filed[it] = new
        self.alike[new] |= own
        self.cpus.change(own, old[1] if old else 0, it.cpus)
        self.memory_mib.change(own, old[2] if old else 0, it.memory_mib)
        for (what, card_type), amount in it.state.summary.items():
            before = old[0].summary[what, card_type] if old else 0
            if amount != before:
                self.cards[what, card_type].change(own, before, amount)
                if what == "whole" and card_type:
                    self.whole[card_type] += amount - before

    def learn(self, it: Bin, group: Group) -> None:
        """After a bin has refused what its cards, cores and memory had room for."""
        if not it.has_port(group):
            self._portless[group.ports] |= self.sets[it.name]
        elif self.limits and self.limits.is_capped(it.name):
            idle = it.cards([at for at, candidate in enumerate(it.state.candidates) if candidate.free.whole])
            room_w = max(0, math.ceil(self.limits.meter.room_w(it.name, idle)) + 1)
            self._watts.change(self.sets[it.name], self._room_w[it], room_w)
            self._room_w[it] = room_w
            self._metered |= self.sets[it.name]

    def forget(self) -> None:
        """After power or a port has been given back."""
        self._metered = 0
        self._portless.clear()

    def open_to(self, request_class: RequestClass) -> BinSet:
        closed = union(self.on_platform[kind] for kind in request_class.closed)
        return self.selected[request_class.example.selector] & ~closed

    def with_cards(self, moves: Moves, among: BinSet) -> Iterator[tuple[CardType | None, BinSet]]:
        """The bins that could serve the first card, by type; that is None where the card is shared already."""
        if not moves.cards:
            yield None, among
            return
        among = self.cards["whole", None].at_least(moves.whole_cards, among)
        for card_type, taken_mib in moves.device_requests[0][1].items():
            whole = self.cards["whole", card_type].at_least(1, among)
            if taken_mib is not None:
                yield None, self.cards["hole", card_type].at_least(taken_mib, among)
                whole = self.cards["free", card_type].at_least(taken_mib, whole)
            yield card_type, whole

    def with_room(self, groups: Sequence[Group], moves: Moves, *, holes: bool) -> list[BinSet]:
        """A set for each way to serve them."""
        among = self.cpus.at_least(sum(group.cpus for group in groups), self.open_to(groups[0].request_class))
        among = self.memory_mib.at_least(sum(group.memory_mib for group in groups), among)
        for group in groups:
            among &= self.open_to(group.request_class)
            among &= ~self._portless.get(group.ports, 0) if self._portless else -1
        found = []
        for card_type, bins in self.with_cards(moves, among) if among else ():
            if bins and not (holes and card_type):
                metered = bins & self._metered
                powered = self._watts.at_least(self._least_w(groups, moves, card_type), metered) if metered else 0
                found.append(bins & ~metered | powered)
        return found

    def _least_w(self, groups: Sequence[Group], moves: Moves, card_type: CardType | None) -> int:
        """Plus one, as the bins' room is."""
        if self.limits is None:
            return 0
        count, offers = moves.device_requests[0] if card_type else (0, {})
        cards = [it.example.card for it in (offers if count > 1 else filter(None, [card_type]))]
        servers = [group.example.server for group in groups]
        return math.floor(self.limits.meter.least_w(servers, count if moves.whole_cards else 1, cards)) + 1

    def distinct(self, sets: Sequence[BinSet]) -> Iterator[tuple[Bin, BinSet]]:
        """From each set in turn a bin, with all that are in the same state."""
        left = union(sets)
        while left:
            for bins in sets:
                if bins & left:
                    it = self.first(bins & left)
                    alike = self.alike[self._filed[it]] & left
                    left ^= alike
                    yield it, alike
