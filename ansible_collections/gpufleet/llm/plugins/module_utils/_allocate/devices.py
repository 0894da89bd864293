"""Matching one server's requests to cards as a whole, and the difference between two sets of bindings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._model.cards import Binding
from .._model.requests import DeviceRequest
from .closeness import assign, close_choices, distance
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
    unlike: bool = False  # there are enough, but of different models


def diff_devices(bound: Sequence[Binding], wanted: Sequence[Binding]) -> DeviceDiff:
    keep = tuple(old for old in bound if any(same_terms(old, new) for new in wanted))
    return DeviceDiff(
        keep=keep,
        detach=tuple(old for old in bound if old not in keep),
        attach=tuple(new for new in wanted if not any(same_terms(old, new) for old in keep)),
    )


def _offers(
    device: DeviceRequest, slots: Sequence[Slot], claims: Mapping[str, Sequence[Claim]], held: Mapping[str, Binding]
) -> dict[int, tuple[int, Binding]]:
    offers = {}
    for rank, slot in enumerate(slots):
        binding = binding_for(device, slot)
        if binding is None:
            continue
        old = held.get(slot.id)
        if old and same_terms(old, binding):
            # What runs stays, even where others have since crowded its card.
            offers[rank] = _KEPT + rank, binding
        elif has_room(binding, slot.memory_mib, claims.get(slot.id, ())):
            offers[rank] = (_RESIZED if old else _NEW) + rank, binding
    return offers


def match_cards(
    device_requests: Sequence[DeviceRequest],
    slots: Sequence[Slot],
    claims: Mapping[str, Sequence[Claim]],
    bound: Sequence[Binding] = (),
    *,
    may_mix: bool = True,
) -> Match:
    """Serve as many requests as possible, keeping as many bindings as possible. `slots` come best first.

    Without `may_mix`, a request gets no new card unless all its cards are of one model.
    """
    held = {binding.id: binding for binding in bound}
    offers = [_offers(device, slots, claims, held) for device in device_requests]
    rows = [(it.count, {rank: cost for rank, (cost, __) in its.items()}) for it, its in zip(device_requests, offers)]
    indexes = [index for index, device in enumerate(device_requests) for __ in range(device.count)]
    cards = [slot.card for slot in slots]

    def badness(ranks: Sequence[int]) -> tuple[int, int, int]:
        steps, rest = divmod(sum(offers[index][rank][0] for index, rank in zip(indexes, ranks)), _RESIZED)
        return steps, distance([cards[rank] for rank in ranks]), rest

    anyhow = assign(rows)
    unmet = tuple(index for index, rank in zip(indexes, anyhow) if rank is None)
    chosen = [(index, rank) for index, rank in zip(indexes, anyhow) if rank is not None]
    if len(indexes) > 1 and not unmet:
        choices = close_choices(rows, cards)
        if may_mix or all(slots[rank].id in held for __, rank in chosen):
            choices.append(tuple(rank for __, rank in chosen))
        if not choices:
            return Match((), (next(at for at, it in enumerate(device_requests) if it.count > 1),), unlike=True)
        chosen = list(zip(indexes, min(choices, key=badness)))
    return Match(tuple(offers[index][rank][1] for index, rank in chosen), unmet)
