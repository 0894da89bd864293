"""Cards that the user describes, joined with those that the probes found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace

from ..._model.card_names import vendor_of
from ..._model.cards import Gpu
from .pci import normal_address

_BLANK = Gpu(id="")


def lay_over(declared: Sequence[Gpu], probed: Sequence[Gpu]) -> tuple[Gpu, ...]:
    gpus = list(probed)
    for card in declared:
        address = normal_address(card.pci_address) or normal_address(card.id)
        card = replace(card, declared=True, pci_address=address or card.pci_address)
        # By id first: the partitions of one card share an address.
        same = [at for at, gpu in enumerate(gpus) if gpu.id.lower() == card.id.lower()]
        same += [at for at, gpu in enumerate(probed) if address and gpu.pci_address == address]
        if same:
            gpus[same[0]] = _merged(card, gpus[same[0]])
        else:
            gpus.append(replace(card, vendor=card.vendor or vendor_of(card.type or "") or vendor_of(card.model or "")))
    return tuple(gpus)


def _merged(card: Gpu, probed: Gpu) -> Gpu:
    given = {it.name: value for it in fields(card) if (value := getattr(card, it.name)) != getattr(_BLANK, it.name)}
    # Engines select a card by its UUID, so a name of the user's can only replace an address.
    if normal_address(card.id) or not normal_address(probed.id):
        given["id"] = probed.id
    merged = replace(probed, **given)
    return replace(merged, problem=merged.problem or None)
