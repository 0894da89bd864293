"""Matching one server's requests to cards as a whole, and the difference between two sets of bindings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._model.cards import Binding
from .._model.requests import DeviceRequest
from .matching import cheapest_assignment
from .slots import Claim, Slot, binding_for, has_room, same_terms

# Each step down this ladder outweighs any preference among the cards of one step.
_KEPT, _RESIZED, _NEW = 0, 10**6, 2 * 10**6


@dataclass(frozen=True)
class DeviceDiff:
    keep: tuple[Binding, ...]
    detach: tuple[Binding, ...]
    attach: tuple[Binding, ...]


@dataclass(frozen=True)
class Match:
    bindings: tuple[Binding, ...]
    unmet: tuple[int, ...]  # for each card that is lacking, the index of its request


def diff_devices(bound: Sequence[Binding], wanted: Sequence[Binding]) -> DeviceDiff:
    keep = tuple(old for old in bound if any(same_terms(old, new) for new in wanted))
    return DeviceDiff(
        keep=keep,
        detach=tuple(old for old in bound if old not in keep),
        attach=tuple(new for new in wanted if not any(same_terms(old, new) for old in keep)),
    )


def match_cards(
    requests: Sequence[DeviceRequest],
    slots: Sequence[Slot],
    claims: Mapping[str, Sequence[Claim]],
    bound: Sequence[Binding] = (),
) -> Match:
    """Serve as many requests as possible, keeping as many bindings as possible. `slots` come best first."""
    held = {binding.id: binding for binding in bound}
    rows: list[tuple[int, dict[int, Binding], dict[int, int]]] = []
    for index, request in enumerate(requests):
        offers, costs = {}, {}
        for rank, slot in enumerate(slots):
            binding = binding_for(request, slot)
            if binding is None:
                continue
            old = held.get(slot.id)
            if old and same_terms(old, binding):
                # What runs stays, even where others have since crowded its card.
                offers[rank], costs[rank] = binding, _KEPT + rank
            elif has_room(binding, slot.memory_mib, claims.get(slot.id, ())):
                offers[rank], costs[rank] = binding, (_RESIZED if old else _NEW) + rank
        rows.extend([(index, offers, costs)] * request.count)
    chosen = list(zip(rows, cheapest_assignment([costs for _, _, costs in rows])))
    return Match(
        bindings=tuple(offers[rank] for (_, offers, _), rank in chosen if rank is not None),
        unmet=tuple(index for (index, _, _), rank in chosen if rank is None),
    )
