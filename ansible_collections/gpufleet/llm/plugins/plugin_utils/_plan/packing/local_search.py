"""Making room for what the first packing left out: empty part of a few nodes, refill them, keep what is no worse.

The choices come from a fixed sequence of numbers, and the effort is counted in steps, so the result never varies.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeVar

from .bins import Bin, Group, Item
from .node_index import NodeIndex

T = TypeVar("T")
_Change = list[tuple[Bin, list[Item], list[Item]]]  # in each bin, what was lifted and what was put
_MOST_RIVALS = 6  # of the groups that wait, how many a step offers the room to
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


class LocalSearch:
    """`optional` may lose their place to one another. `mandatory` may move, but keep one."""

    def __init__(self, index: NodeIndex, optional: Sequence[Group], mandatory: Collection[Group]) -> None:
        self.index, self.optional, self.mandatory, self.dice = index, optional, mandatory, Dice()
        self.bins = index.in_order
        self.touched: dict[Bin, None] = {}
        self.movable = {group for group in (*optional, *mandatory) if not group.is_particular}
        self._hosts: dict[Group, list[Bin]] = {}

    def hosts(self, group: Group) -> list[Bin]:
        """The bins that would take it if nothing new were in them."""
        if group not in self._hosts:
            self._hosts[group] = [
                it
                for it in self.bins
                if group.cpus <= it.first_cpus
                and group.memory_mib <= it.first_memory_mib
                and group.moves[it.first_state]
            ]
        return self._hosts[group]

    def run(self, steps: int) -> int:
        """Returns the steps that it used."""
        in_play = sum(len(group.members) - group.left for group in self.movable)
        patience = _PATIENCE * in_play
        since_gain: list[_Change] = []
        waiting = [group for group in self.optional if group.left]
        step, last_gain = 0, 0
        while waiting and step < min(steps, last_gain + patience):
            step += 1
            group = self.dice.pick(waiting)
            if not self.hosts(group):
                waiting.remove(group)
                continue
            change = self._refill(group, waiting)
            gain = self._gain(change)
            if gain is None or gain < (0, 0):
                _undo(change)
                continue
            lifted = (item.group for _bin, items, _put in change for item in items)
            waiting = [it for it in dict.fromkeys((*waiting, *lifted)) if it.left]
            since_gain.append(change)
            if gain > (0, 0):
                since_gain, last_gain = [], step
        # Steps that only went sideways would leave a worse packing for what comes later.
        for change in reversed(since_gain):
            _undo(change)
        for it in self.touched:
            self.index.file(it)
        self.index.forget()
        return step

    def _gain(self, change: _Change) -> tuple[float, int] | None:
        """In cards, then in servers; None if something mandatory has lost its place."""
        lifted = [item.group for _bin, items, _put in change for item in items]
        put = [item.group for _bin, _lifted, items in change for item in items]
        if any(group.left and group in self.mandatory for group in lifted):
            return None
        return round(sum(it.request_class.size for it in put) - sum(it.request_class.size for it in lifted), 9), len(
            put
        ) - len(lifted)

    def _refill(self, first: Group, waiting: Sequence[Group]) -> _Change:
        dice = self.dice
        others = (dice.pick(self.bins) for __ in range(dice.pick((0, 1, 1, 2, 2))))
        share = dice.pick((0.3, 0.6, 1))
        change: _Change = []
        for it in dict.fromkeys((dice.pick(self.hosts(first)), *others)):
            lifted = [item for item in it.items if item.group in self.movable and dice.roll() < share]
            it.lift(lifted)
            self.touched[it] = None
            change.append((it, lifted, []))
        rivals = waiting if len(waiting) <= _MOST_RIVALS else [dice.pick(waiting) for __ in range(_MOST_RIVALS)]
        queue = [*(item.group for _bin, lifted, _put in change for item in lifted), *rivals]
        noise = dice.pick((0.3, 1, 10))
        queue.sort(
            key=lambda group: (
                group not in self.mandatory,
                -(group.request_class.size + 0.01) * (1 + noise * dice.roll()),
            )
        )
        for group in (first, *queue):
            self._put(group, change)
        for group in dict.fromkeys(queue):
            while self._put(group, change):
                pass
        return change

    def _put(self, group: Group, change: _Change) -> bool:
        if not group.left:
            return False
        start = int(self.dice.roll() * len(change))
        for it, __, put in change[start:] + change[:start]:
            if item := it.try_group(group):
                put.append(item)
                return True
        return False
