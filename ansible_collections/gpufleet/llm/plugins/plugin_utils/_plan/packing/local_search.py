"""Making room for what the first packing left out: empty part of a few nodes, refill them, keep what is no worse.

The choices come from a fixed sequence of numbers, and the effort is counted in steps, so the result never varies.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeVar

from .bins import Bin, Item, Kind
from .node_index import Yard

T = TypeVar("T")
_Change = list[tuple[Bin, list[Item], list[Item]]]  # in each bin, what was lifted and what was put
_MOST_RIVALS = 6  # of the kinds that wait, how many a step offers the room to
_PATIENCE = 200  # steps without a gain, for each server that is in play


class Dice:
    def __init__(self) -> None:
        self.state = 1

    def roll(self) -> float:
        """From 0 to below 1 (Knuth's 64-bit congruential generator)."""
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.state >> 11) / 2**53

    def pick(self, among: Sequence[T]) -> T:
        return among[int(self.roll() * len(among))]


def _undo(change: _Change) -> None:
    for it, __, put in change:
        if put:
            it.lift(put)
    for it, lifted, __ in change:
        for item in lifted:
            it.put(item)


class Reshuffle:
    """`optional` may lose their place to one another. `mandatory` may move, but keep one."""

    def __init__(self, yard: Yard, optional: Sequence[Kind], mandatory: Collection[Kind]) -> None:
        self.yard, self.optional, self.mandatory, self.dice = yard, optional, mandatory, Dice()
        self.bins = list(yard.bins.values())
        self.movable = {kind for kind in (*optional, *mandatory) if not kind.is_particular}
        self._hosts: dict[Kind, list[Bin]] = {}

    def hosts(self, kind: Kind) -> list[Bin]:
        """The bins that would take it if nothing new were in them."""
        if kind not in self._hosts:
            self._hosts[kind] = [
                it
                for it in self.bins
                if kind.cpus <= it.first_cpus and kind.memory_mib <= it.first_memory_mib and kind.moves[it.first_deck]
            ]
        return self._hosts[kind]

    def run(self, steps: int) -> int:
        """Returns the steps that it used."""
        in_play = sum(len(kind.members) - kind.left for kind in self.movable)
        patience = _PATIENCE * in_play
        since_gain: list[_Change] = []
        waiting = [kind for kind in self.optional if kind.left]
        step, last_gain = 0, 0
        while waiting and step < min(steps, last_gain + patience):
            step += 1
            kind = self.dice.pick(waiting)
            if not self.hosts(kind):
                waiting.remove(kind)
                continue
            change = self._refill(kind, waiting)
            gain = self._gain(change)
            if gain is None or gain < (0, 0):
                _undo(change)
                continue
            lifted = (item.kind for _bin, items, _put in change for item in items)
            waiting = [it for it in dict.fromkeys((*waiting, *lifted)) if it.left]
            since_gain.append(change)
            if gain > (0, 0):
                since_gain, last_gain = [], step
        # Steps that only went sideways would leave a worse packing for what comes later.
        for change in reversed(since_gain):
            _undo(change)
        for it in self.bins:
            self.yard.file(it)
        return step

    def _gain(self, change: _Change) -> tuple[float, int] | None:
        """In cards, then in servers; None if something mandatory has lost its place."""
        lifted = [item.kind for _bin, items, _put in change for item in items]
        put = [item.kind for _bin, _lifted, items in change for item in items]
        if any(kind.left and kind in self.mandatory for kind in lifted):
            return None
        return round(sum(it.wish.size for it in put) - sum(it.wish.size for it in lifted), 9), len(put) - len(lifted)

    def _refill(self, first: Kind, waiting: Sequence[Kind]) -> _Change:
        dice = self.dice
        others = (dice.pick(self.bins) for __ in range(dice.pick((0, 1, 1, 2, 2))))
        share = dice.pick((0.3, 0.6, 1))
        change: _Change = []
        for it in dict.fromkeys((dice.pick(self.hosts(first)), *others)):
            lifted = [item for item in it.items if item.kind in self.movable and dice.roll() < share]
            it.lift(lifted)
            change.append((it, lifted, []))
        rivals = waiting if len(waiting) <= _MOST_RIVALS else [dice.pick(waiting) for __ in range(_MOST_RIVALS)]
        queue = [*(item.kind for _bin, lifted, _put in change for item in lifted), *rivals]
        noise = dice.pick((0.3, 1, 10))
        queue.sort(key=lambda kind: (kind not in self.mandatory, -(kind.wish.size + 0.01) * (1 + noise * dice.roll())))
        for kind in (first, *queue):
            self._put(kind, change)
        for kind in dict.fromkeys(queue):
            while self._put(kind, change):
                pass
        return change

    def _put(self, kind: Kind, change: _Change) -> bool:
        if not kind.left:
            return False
        start = int(self.dice.roll() * len(change))
        for it, __, put in change[start:] + change[:start]:
            if item := it.try_kind(kind):
                put.append(item)
                return True
        return False
