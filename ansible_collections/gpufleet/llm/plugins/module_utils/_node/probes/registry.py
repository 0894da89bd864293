"""Read every card of this node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._model.cards import Gpu


@dataclass(frozen=True)
class CardReading:
    gpus: tuple[Gpu, ...] = ()
    warnings: tuple[str, ...] = ()
    nvml_error: str | None = None


def read_cards(declared: Sequence[Gpu] = (), timeout_s: float = 10) -> CardReading:
    return CardReading(tuple(replace(gpu, declared=True) for gpu in declared))
