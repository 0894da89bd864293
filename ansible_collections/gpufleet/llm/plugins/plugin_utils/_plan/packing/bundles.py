"""Pairing slices up to fill cards, before any node is chosen. This is what knowing the whole demand buys."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .bins import Group

_MOST_TRIES = 300  # for one card's filling


class Bundle(NamedTuple):
    """Servers that go onto one node together, and onto one card if they are several."""

    groups: tuple[Group, ...]
    times: int
    fill: float  # how much of its cards it uses


def _best_filling(room: int, stock: Mapping[int, int]) -> list[int]:
    """Sizes from the stock that come closest to `room`. Of equals, the one with the largest pieces."""
    sizes = sorted((size for size, left in stock.items() if left and size <= room), reverse=True)
    best: list[int] = []
    least_left, tries = room, 0
    # Depth first, so the first filling that is found is the greedy one, and the tries go to improving it.
    stack: list[tuple[int, int, list[int]]] = [(0, room, [])]
    while stack and least_left and tries < _MOST_TRIES:
        at, left, chosen = stack.pop()
        if left < least_left:
            best, least_left = chosen, left
        at = next((at for at in range(at, len(sizes)) if sizes[at] <= left), len(sizes))
        if at == len(sizes):
            tries += 1
            continue
        most = min(stock[sizes[at]], left // sizes[at])
        for count in range(max(0, most - 8), most + 1):
            stack.append((at + 1, left - count * sizes[at], chosen + [sizes[at]] * count))
    return best


def make_bundles(sizes: Mapping[Group, int], card_mib: int) -> list[Bundle]:
    """Lots that hold everything that is left of these kinds. Each begins with the largest slice that remains."""
    left = {group: group.left for group in sizes}
    queues: dict[int, list[Group]] = defaultdict(list)
    stock: Counter[int] = Counter()
    for group, size in sizes.items():
        queues[size].append(group)
        stock[size] += group.left
    bundles = []
    for largest in sorted(stock, reverse=True):
        while stock[largest]:
            stock[largest] -= 1
            pattern = [largest, *_best_filling(card_mib - largest, stock)]
            stock[largest] += 1
            while all(stock[size] >= count for size, count in Counter(pattern).items()):
                groups = _draw(pattern, queues, left)
                times = min(left[group] // count for group, count in Counter(groups).items())
                for group in groups:
                    left[group] -= times
                    stock[sizes[group]] -= times
                bundles.append(Bundle(groups, times, sum(pattern) / card_mib))
    return bundles


def _draw(
    pattern: Sequence[int], queues: Mapping[int, Sequence[Group]], left: Mapping[Group, int]
) -> tuple[Group, ...]:
    drawn: Counter[Group] = Counter()
    for size in pattern:
        drawn[next(group for group in queues[size] if left[group] > drawn[group])] += 1
    return tuple(drawn.elements())
