"""Matching one server's requests to cards as a whole, and the difference between two sets of bindings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Optional

from .._model.cards import Binding, Gpu
from .._model.requests import DeviceRequest
from .closeness import assign, close_choices, distance
from .fit_errors import FitError
from .slots import Free, Slot, binding_for, same_terms, slice_mib

# Each step down this ladder outweighs any preference among the cards of one step.
_KEPT, _RESIZED, _NEW = 0, 10**6, 2 * 10**6
Refusal = Callable[[Sequence[tuple[Binding, Gpu]]], Optional[FitError]]  # of some of a server's cards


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
    clash: FitError | None = None  # there are enough, but a filter refuses them together


def diff_devices(bound: Sequence[Binding], wanted: Sequence[Binding]) -> DeviceDiff:
    keep = tuple(old for old in bound if any(same_terms(old, new) for new in wanted))
    return DeviceDiff(
        keep=keep,
        detach=tuple(old for old in bound if old not in keep),
        attach=tuple(new for new in wanted if not any(same_terms(old, new) for old in keep)),
    )


def serves(device_requests: Sequence[DeviceRequest], bound: Sequence[Binding], slots: Mapping[str, Slot]) -> bool:
    """Whether these bindings are what the requests ask for, no more and no less."""

    def is_for(device: DeviceRequest, binding: Binding) -> bool:
        offer = binding_for(device, slots[binding.id]) if binding.id in slots else None
        return offer is not None and same_terms(offer, binding)

    rows = [(it.count, {at: 0 for at, binding in enumerate(bound) if is_for(it, binding)}) for it in device_requests]
    chosen = assign(rows)
    return None not in chosen and len(chosen) == len(bound) == len({binding.id for binding in bound})


def _offers(
    device: DeviceRequest,
    slots: Sequence[Slot],
    free: Mapping[str, Free],
    held: Mapping[str, Binding],
    refusal: Refusal,
) -> dict[int, tuple[int, Binding]]:
    offers = {}
    for rank, slot in enumerate(slots):
        binding = binding_for(device, slot)
        if binding is None:
            continue
        old = held.get(slot.id)
        # What runs stays, even where others have since crowded its card.
        is_kept = old is not None and same_terms(old, binding)
        has_room = is_kept or slot.id not in free or free[slot.id].has(slice_mib(binding))
        if has_room and not refusal([(binding, slot.card)]):
            offers[rank] = (_KEPT if is_kept else _RESIZED if old else _NEW) + rank, binding
    return offers


def match_cards(
    device_requests: Sequence[DeviceRequest],
    slots: Sequence[Slot],
    free: Mapping[str, Free],
    bound: Sequence[Binding],
    *,
    refusal: Refusal,
    may_mix: bool = True,
) -> Match:
    """Serve as many requests as possible, keeping as many bindings as possible. `slots` come best first.

    Without `may_mix`, a request gets no new card unless all its cards are of one model.
    """
    held = {binding.id: binding for binding in bound}
    offers = [_offers(device, slots, free, held, refusal) for device in device_requests]
    rows = [(it.count, {rank: cost for rank, (cost, __) in its.items()}) for it, its in zip(device_requests, offers)]
    indexes = [index for index, device in enumerate(device_requests) for __ in range(device.count)]
    cards = [slot.card for slot in slots]

    def badness(ranks: Sequence[int]) -> tuple[int, int, int]:
        steps, rest = divmod(sum(offers[index][rank][0] for index, rank in zip(indexes, ranks)), _RESIZED)
        return steps, distance([cards[rank] for rank in ranks]), rest

    def clash(ranks: Sequence[int]) -> FitError | None:
        return refusal([(offers[index][rank][1], cards[rank]) for index, rank in zip(indexes, ranks)])

    anyhow = assign(rows)
    unmet = tuple(index for index, rank in zip(indexes, anyhow) if rank is None)
    chosen = [(index, rank) for index, rank in zip(indexes, anyhow) if rank is not None]
    if len(indexes) > 1 and not unmet:
        ranks = [rank for __, rank in chosen]
        choices = close_choices(rows, cards, lambda way: not clash(way), may_mix=may_mix)
        if not (error := clash(ranks)) and all(slots[rank].id in held for rank in ranks):
            choices.append(tuple(ranks))
        if not choices and error:
            return Match((), (0,), clash=error)
        if not choices:
            return Match((), (next(at for at, it in enumerate(device_requests) if it.count > 1),), unlike=True)
        chosen = list(zip(indexes, min(choices, key=badness)))
    return Match(tuple(offers[index][rank][1] for index, rank in chosen), unmet)
