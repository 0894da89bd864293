"""The choice among the bins that have room: the place that strands least."""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence

from ....module_utils._allocate.node_state import UNLIMITED, micro
from ....module_utils._model.server import Server
from .bin_sets import BinSet
from .bins import Bin, Group, Item
from .device_state import Move, Moves
from .node_index import NodeIndex

# Free cards begin to count as stranded when their node has less than this many times their usual cores or memory.
_AMPLE = 1.2
_STRANDED = 10  # what such a card weighs, against the worth of a free one
_RARE = 0.5  # large nodes are kept for large servers if they have at most this share of the cards
_FULLER = 1e-5  # of equals, the node with fewer free cards; per card


class _Rarity:
    """By the cores or memory that a node has free: the pressure on its cards from servers that smaller nodes refuse."""

    def __init__(self, nodes: Iterable[tuple[int, int]], servers: Iterable[tuple[int, float]]) -> None:
        """Each node and each server is its amount, and its cards."""
        ascending = sorted(nodes)
        cards_below = [0, *itertools.accumulate(cards for __, cards in ascending)]
        self.amounts: list[int] = []
        self.up_to = [0.0]
        for amount, cards in sorted(servers):
            supply = cards_below[-1] - cards_below[bisect.bisect_left(ascending, (amount, 0))]
            if 0 < supply <= _RARE * cards_below[-1]:
                self.amounts.append(amount)
                self.up_to.append(self.up_to[-1] + cards / supply)

    def at(self, free: int) -> float:
        return self.up_to[bisect.bisect_right(self.amounts, free)]


class Scorer:
    def __init__(self, index: NodeIndex, servers: Sequence[tuple[Server, float]], scale: float) -> None:
        """`servers` are all of the fleet's that have cards, each with how many. `scale` turns pressure into worth."""
        self.index, self.scale = index, scale
        cards = sum(size for __, size in servers) or 1
        self.ample_cpus = sum(micro(it.cpus) for it, __ in servers) / cards * _AMPLE
        self.ample_memory = sum(it.memory for it, __ in servers) / cards * _AMPLE
        nodes = [it.node_state.node for it in index.in_order]
        self._rare_cpus = _Rarity(
            ((UNLIMITED if it.cpus is None else micro(it.cpus), len(it.gpus)) for it in nodes),
            ((micro(it.cpus), size) for it, size in servers),
        )
        self._rare_memory = _Rarity(
            ((UNLIMITED if it.memory_mib is None else it.memory_mib, len(it.gpus)) for it in nodes),
            ((it.memory, size) for it, size in servers),
        )
        self._any_rare = bool(self._rare_cpus.amounts or self._rare_memory.amounts)

    def _stranded(self, share: float, cpus: int, memory_mib: int) -> float:
        """How many free cards may stay idle for want of cores or memory, less their worth where those are rare."""
        stranded = 0.0
        if cpus < (ample := share * self.ample_cpus):
            stranded += (1 - cpus / ample) ** 2
        if memory_mib < (ample := share * self.ample_memory):
            stranded += (1 - memory_mib / ample) ** 2
        rarity = max(self._rare_cpus.at(cpus), self._rare_memory.at(memory_mib)) if self._any_rare else 0.0
        return share * (stranded * _STRANDED - rarity * self.scale)

    def _cost(self, it: Bin, move: Move, cpus: int, memory_mib: int) -> float:
        after = self._stranded(move.share_left, it.cpus - cpus, it.memory_mib - memory_mib)
        return move.cost + after - self._stranded(it.state.share, it.cpus, it.memory_mib) + _FULLER * it.state.share

    def place(
        self, groups: Sequence[Group], moves: Moves, among: Sequence[BinSet], looks: int, *, holes: bool = False
    ) -> Iterator[Bin]:
        """Put the groups together again and again, each time where it costs least, and yield the bin.

        It compares bins in `looks` different states at a time. `holes` keeps to cards that are shared already.
        """
        index, order = self.index, itertools.count()
        cpus, memory_mib = sum(it.cpus for it in groups), sum(it.memory_mib for it in groups)

        def priced(it: Bin, alike: BinSet) -> Iterator[tuple[float, int, BinSet]]:
            if it.cpus >= cpus and it.memory_mib >= memory_mib and (found := _usable(it, moves, holes=holes)):
                yield self._cost(it, found[0], cpus, memory_mib), next(order), alike

        offers = itertools.chain.from_iterable(itertools.starmap(priced, index.distinct(among)))
        while heap := sorted(itertools.islice(offers, looks)):
            while heap:
                cost, turn, alike = heapq.heappop(heap)
                it = index.first(alike)
                if others := alike ^ index.sets[it.name]:
                    heapq.heappush(heap, (cost, turn, others))
                if _put_together(it, groups, _usable(it, moves, holes=holes)):
                    index.file(it)
                    yield it
                    for offer in priced(it, index.sets[it.name]):
                        heapq.heappush(heap, offer)
                elif groups[0].is_over_quota(it.limits):
                    return
                else:
                    index.learn(it, groups[0])


def _usable(it: Bin, moves: Moves, *, holes: bool) -> Sequence[Move]:
    found = moves[it.state]
    return [move for move in found if not it.state.candidates[move.slots[0]].free.whole] if holes else found


def _put_together(it: Bin, groups: Sequence[Group], moves: Sequence[Move]) -> bool:
    for move in moves:
        if len(groups) == 1:
            items = [Item(groups[0], move.slots, move.taken_mib)]
        else:
            card_type = it.state.candidates[move.slots[0]].type
            items = [
                Item(group, move.slots, (group.request_class.device_requests[0][1][card_type],)) for group in groups
            ]
        done = list(itertools.takewhile(it.try_put, items))
        if len(done) == len(items):
            return True
        if done:
            it.lift(done)
    return False
