"""Which NVIDIA cards NVLink joins."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..._model.cards import Gpu

_SWITCH = "switch"


def parse_matrix(text: str) -> dict[int, list[int]]:
    """By index, the cards that each is linked to, from `nvidia-smi topo -m`."""
    rows = [re.sub(r"\x1b\[[0-9;]*m", "", line).split() for line in text.splitlines()]
    cards = [
        (int(row[0][3:]), row[1:])
        for row in rows
        if len(row) > 1 and re.fullmatch(r"GPU[0-9]{1,3}", row[0]) and "X" in row
    ]
    return {
        index: [other for (other, __), cell in zip(cards, cells) if re.fullmatch(r"NV[0-9]+", cell)]
        for index, cells in cards
    }


def with_islands(gpus: Sequence[Gpu], peers: Mapping[str, Collection[str | None]]) -> tuple[Gpu, ...]:
    """`peers` has, by card, the PCI address at the far end of each link. What is no card is the NVSwitch fabric."""
    ids = {gpu.pci_address: gpu.id for gpu in gpus if gpu.pci_address}
    groups: list[set[str]] = []
    for card, ends in peers.items():
        joined = {card, *(ids.get(end or "", _SWITCH) for end in ends)}
        groups = [it for it in groups if it.isdisjoint(joined)] + [joined.union(*(it for it in groups if it & joined))]
    islands = sorted(sorted(group - {_SWITCH}) for group in groups if len(group - {_SWITCH}) > 1)
    names = {card: f"nvlink{at}" for at, island in enumerate(islands) for card in island}
    return tuple(replace(gpu, island=names.get(gpu.id)) for gpu in gpus)
