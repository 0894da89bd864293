"""All bins, grouped by state, and the choice among them: the place that strands least."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from .bins import Bin, Group, Item
from .device_state import DeviceState, Move, Moves

# Free cards begin to count as stranded when their node has less than this many times their usual cores or memory.
_AMPLE = 1.2
_STRANDED = 10  # what such a card weighs, against the worth of a free one
_FULLER = 1e-5  # of equals, the node with fewer free cards; per card

Rank = Callable[[Bin], tuple[int, int]]


class NodeIndex:
    def __init__(self, bins: Iterable[Bin], cpus_a_card: float, memory_a_card: float) -> None:
        self.bins = {it.name: it for it in bins}
        self.ample_cpus, self.ample_memory = cpus_a_card * _AMPLE, memory_a_card * _AMPLE
        self.states: dict[DeviceState, dict[tuple[int, int], dict[Bin, None]]] = defaultdict(lambda: defaultdict(dict))
        self._filed: dict[Bin, tuple[DeviceState, tuple[int, int]]] = {}
        for it in self.bins.values():
            self.file(it)

    def file(self, it: Bin) -> None:
        """After a bin has changed."""
        if it in self._filed:
            state, free = self._filed[it]
            by_free = self.states[state]
            del by_free[free][it]
            if not by_free[free]:
                del by_free[free]
            if not by_free:
                del self.states[state]
        self._filed[it] = it.state, (it.cpus, it.memory_mib)
        self.states[it.state][it.cpus, it.memory_mib][it] = None

    def _stranded(self, share: float, cpus: int, memory_mib: int) -> float:
        """How many of a node's free cards may stay idle for want of cores or memory."""
        stranded = 0.0
        if cpus < (ample := share * self.ample_cpus):
            stranded += (1 - cpus / ample) ** 2
        if memory_mib < (ample := share * self.ample_memory):
            stranded += (1 - memory_mib / ample) ** 2
        return stranded * share * _STRANDED

    def _cost(self, state: DeviceState, free: tuple[int, int], move: Move, wanted: tuple[int, int]) -> float:
        cpus, memory_mib = free[0] - wanted[0], free[1] - wanted[1]
        stranded = self._stranded(move.share_left, cpus, memory_mib) - self._stranded(state.share, *free)
        return move.cost + stranded + _FULLER * state.share

    def _groups(
        self, moves: Moves, wanted: tuple[int, int], *, holes: bool, only: Bin | None = None
    ) -> Iterator[tuple[float, Iterable[Bin]]]:
        """Bins in the same state, with what it costs to place there."""
        only = only or self.bins.get(moves.selector.node or "")
        states = {only.state: {(only.cpus, only.memory_mib): {only: None}}} if only else self.states
        for state, by_free in states.items():
            found = moves[state]
            if found and (move := _in_a_hole(state, found) if holes else found[0]):
                for free, bins in by_free.items():
                    if free[0] >= wanted[0] and free[1] >= wanted[1]:
                        yield self._cost(state, free, move, wanted), bins

    def place(
        self, groups: Sequence[Group], moves: Moves, times: int, *, holes: bool = False, rank: Rank = lambda it: (0, 0)
    ) -> Iterator[Bin]:
        """Put the kinds together `times` times, each time where it costs least, and yield the bin.

        `holes` keeps to cards that are shared already. `rank` goes before cost, and must only grow.
        """
        wanted, order = (sum(it.cpus for it in groups), sum(it.memory_mib for it in groups)), itertools.count()
        by_free = self._groups(moves, wanted, holes=holes)
        heap = [((0, 0), cost, next(order), _one_by_one(bins)) for cost, bins in by_free]
        heapq.heapify(heap)
        while times and heap:
            ranked, _cost, _order, bins = heap[0]
            it = next(bins, None)
            if it is None:
                heapq.heappop(heap)
                continue
            if rank(it) == ranked:
                if not _put_together(it, groups, moves, holes=holes):
                    continue
                times -= 1
                self.file(it)
                yield it
            for cost, __ in self._groups(moves, wanted, holes=holes, only=it):
                heapq.heappush(heap, (rank(it), cost, next(order), _one_by_one([it])))


def _one_by_one(bins: Iterable[Bin]) -> Iterator[Bin]:
    """A group changes as it is used, so this goes through a copy, which it makes only when it is first asked."""
    yield from list(bins)


def _in_a_hole(state: DeviceState, moves: Sequence[Move]) -> Move | None:
    return next((move for move in moves if not state.candidates[move.slots[0]].whole), None)


def _put_together(it: Bin, groups: Sequence[Group], moves: Moves, *, holes: bool) -> bool:
    state = it.state
    for move in moves[state]:
        if holes and state.candidates[move.slots[0]].whole:
            continue
        if len(groups) == 1:
            items = [Item(groups[0], move.slots, move.taken_mib)]
        else:
            card_type = state.candidates[move.slots[0]].type
            items = [
                Item(group, move.slots, (group.request_class.device_requests[0][1][card_type],)) for group in groups
            ]
        done = list(itertools.takewhile(it.try_put, items))
        if len(done) == len(items):
            return True
        if done:
            it.lift(done)
    return False
