"""The cheapest way to give every row its own column."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence


def cheapest_assignment(costs: Sequence[Mapping[int, int]]) -> list[int | None]:
    """For each row a column, or None for a row that no rearrangement can serve.

    A row lists the columns that it accepts, with their costs. Rows join one at a time along the
    cheapest chain of reassignments, which keeps the total minimal.
    """
    row_of: dict[int, int] = {}
    for row in range(len(costs)):
        distance = dict(costs[row])
        came_from: dict[int, int | None] = dict.fromkeys(distance)
        frontier = [column for column in distance if column in row_of]
        while frontier:
            taken = frontier.pop(0)
            evicted = costs[row_of[taken]]
            for column, cost in evicted.items():
                through = distance[taken] - evicted[taken] + cost
                if through < distance.get(column, math.inf):
                    distance[column], came_from[column] = through, taken
                    if column in row_of and column not in frontier:
                        frontier.append(column)
        end = min((column for column in distance if column not in row_of), key=distance.__getitem__, default=None)
        while end is not None:
            previous = came_from[end]
            row_of[end] = row if previous is None else row_of[previous]
            end = previous
    column_of = {row: column for column, row in row_of.items()}
    return [column_of.get(row) for row in range(len(costs))]
