"""The choice among the bins that have room: the place that strands least."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator, Sequence

from .bin_sets import BinSet
from .bins import Bin, Group, Item
from .device_state import Move, Moves
from .node_index import NodeIndex

# Free cards begin to count as stranded when their node has less than this many times their usual cores or memory.
_AMPLE = 1.2
_STRANDED = 10  # what such a card weighs, against the worth of a free one
_FULLER = 1e-5  # of equals, the node with fewer free cards; per card


class Scorer:
    def __init__(self, index: NodeIndex, cpus_a_card: float, memory_a_card: float) -> None:
        self.index, self.ample_cpus, self.ample_memory = index, cpus_a_card * _AMPLE, memory_a_card * _AMPLE

    def _stranded(self, share: float, cpus: int, memory_mib: int) -> float:
        """How many of a node's free cards may stay idle for want of cores or memory."""
        stranded = 0.0
        if cpus < (ample := share * self.ample_cpus):
            stranded += (1 - cpus / ample) ** 2
        if memory_mib < (ample := share * self.ample_memory):
            stranded += (1 - memory_mib / ample) ** 2
        return stranded * share * _STRANDED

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
