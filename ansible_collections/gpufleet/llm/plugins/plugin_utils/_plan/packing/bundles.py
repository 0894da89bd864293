"""Pairing slices up to fill cards, before any node is chosen. This is what knowing the whole demand buys."""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .bins import Group

_MOST_TRIES = 300  # for one card's filling


class Bundle(NamedTuple):
    """Servers that go onto one node together, and onto one card if they are several."""

    groups: tuple[Group, ...]
    times: int
    fill: float  # how much of its cards it uses


def _best_filling(room: int, sizes: Sequence[int], stock: Mapping[int, int]) -> list[int]:
    """What comes closest to `room`; of equals, with the largest pieces. `sizes` are those in stock, ascending."""
    best: list[int] = []
    least_left, tries = room, 0
    # Depth first, so the first filling that is found is the greedy one, and the tries go to improving it.
    stack: list[tuple[int, int, list[int]]] = [(len(sizes), room, [])]
    while stack and least_left and tries < _MOST_TRIES:
        end, left, chosen = stack.pop()
        if left < least_left:
            best, least_left = chosen, left
        at = bisect.bisect_right(sizes, left, 0, end) - 1
        if at < 0:
            tries += 1
            continue
        most = min(stock[sizes[at]], left // sizes[at])
        # Where only one more piece fits, none is better than the largest.
        for count in range(most if left < 2 * sizes[0] else max(0, most - 8), most + 1):
            stack.append((at, left - count * sizes[at], chosen + [sizes[at]] * count))
    return best


def make_bundles(sizes: Mapping[Group, int], card_mib: int) -> list[Bundle]:
    """Bundles that hold all that is left of these groups. Each begins with the largest slice that remains."""
    left = {group: group.left for group in sizes}
    queues: dict[int, deque[Group]] = defaultdict(deque)
    stock: Counter[int] = Counter()
    for group, size in sizes.items():
        queues[size].append(group)
        stock[size] += group.left
    bundles, in_stock = [], sorted(stock)
    while in_stock:
        largest = in_stock[-1]
        stock[largest] -= 1
        pattern = [largest, *_best_filling(card_mib - largest, in_stock, stock)]
        stock[largest] += 1
        while all(stock[size] >= count for size, count in Counter(pattern).items()):
            groups = _draw(pattern, queues, left)
            times = min(left[group] // count for group, count in Counter(groups).items())
            for group in groups:
                left[group] -= times
                stock[sizes[group]] -= times
                while (queue := queues[sizes[group]]) and not left[queue[0]]:
                    queue.popleft()
            bundles.append(Bundle(groups, times, sum(pattern) / card_mib))
        for size in (size for size in set(pattern) if not stock[size]):
            del in_stock[bisect.bisect_left(in_stock, size)]
    return bundles


def _draw(
    pattern: Sequence[int], queues: Mapping[int, Sequence[Group]], left: Mapping[Group, int]
) -> tuple[Group, ...]:
    drawn: Counter[Group] = Counter()
    for size in pattern:
        drawn[next(group for group in queues[size] if left[group] > drawn[group])] += 1
    return tuple(drawn.elements())
