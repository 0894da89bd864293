"""Choosing cards that work well together: of one model, on one NVLink island, at one NUMA node."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from .._model.cards import Gpu
from .matching import cheapest_assignment

Row = tuple[int, Mapping[int, int]]  # a request's count, and its cost on each slot that could serve it
MOST_MODEL_MIXES = 64


def _model(card: Gpu) -> tuple[object, ...]:
    return card.maker, card.model


def distance(cards: Sequence[Gpu]) -> int:
    """From 0 for cards that belong together, to 7."""
    if len(cards) < 2:
        return 0
    first = cards[0]
    mixed = any(_model(card) != _model(first) for card in cards)
    unlinked = first.island is None or any(card.island != first.island for card in cards)
    return 4 * mixed + 2 * unlinked + any(card.numa_node != first.numa_node for card in cards)


def assign(rows: Sequence[Row]) -> list[int | None]:
    """A slot for each card that is asked for, in the order of the requests; None where there is none."""
    if len(rows) == 1:
        count, costs = rows[0]
        cheapest: list[int | None] = [*sorted(costs, key=costs.__getitem__)[:count]]
        return cheapest + [None] * (count - len(cheapest))
    return cheapest_assignment([costs for count, costs in rows for __ in range(count)])


def _narrowed(rows: Sequence[Row], cards: Sequence[Gpu]) -> Iterator[list[Row]]:
    """The rows, kept to each group of cards that are close, and then to one model a request."""
    offered = sorted({at for __, costs in rows for at in costs})
    groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
    models: dict[tuple[object, ...], set[int]] = defaultdict(set)
    for at in offered:
        card, model = cards[at], _model(cards[at])
        models[model].add(at)
        for key in ((model, card.island, card.numa_node), (model, "island", card.island), (model, card.numa_node)):
            groups[key].append(at)
    # The smallest first, so that a large island stays whole.
    for group in sorted(dict.fromkeys(map(tuple, groups.values())), key=len):
        yield [(count, {at: costs[at] for at in group if at in costs}) for count, costs in rows]
    choices = [
        [it for it in models.values() if not it.isdisjoint(costs)] if count > 1 else [set(costs)]
        for count, costs in rows
    ]
    for mix in itertools.islice(itertools.product(*choices), MOST_MODEL_MIXES):
        yield [(count, {at: cost for at, cost in costs.items() if at in its}) for (count, costs), its in zip(rows, mix)]


def _served(narrowings: Iterable[Sequence[Row]]) -> Iterator[tuple[int, ...]]:
    for rows in narrowings:
        if all(len(costs) >= count for count, costs in rows) and None not in (chosen := assign(rows)):
            yield tuple(at for at in chosen if at is not None)


def _families(rows: Sequence[Row], cards: Sequence[Gpu]) -> Iterator[list[Row]]:
    """The rows, kept to the cards of each vendor, of each IPC mode, and of both."""
    traits = [(card.maker, card.container.ipc_mode if card.container else None) for card in cards]
    for mode in dict.fromkeys(mode for __, mode in traits):
        usable = {at for at, trait in enumerate(traits) if trait[1] in (None, mode)}
        makers = dict.fromkeys(maker for maker, __ in traits)
        for family in (usable, *({at for at in usable if traits[at][0] == maker} for maker in makers)):
            yield [(count, {at: cost for at, cost in costs.items() if at in family}) for count, costs in rows]


def close_choices(
    rows: Sequence[Row], cards: Sequence[Gpu], go_together: Callable[[Sequence[int]], bool], *, may_mix: bool = False
) -> list[tuple[int, ...]]:
    """Ways to serve every row. Without `may_mix`, the cards of one request are of one model."""

    def ways(among: Sequence[Row]) -> Iterator[tuple[int, ...]]:
        return _served([*_narrowed(among, cards), *([among] if may_mix else [])])

    found = {way: go_together(way) for way in dict.fromkeys(ways(rows))}
    if not all(found.values()):
        found.update({way: go_together(way) for family in _families(rows, cards) for way in ways(family)})
    return [way for way, is_allowed in found.items() if is_allowed]
