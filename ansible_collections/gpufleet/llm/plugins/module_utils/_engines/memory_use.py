"""What every engine's memory estimate takes and gives."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._model.quantities import MIB
from .._model.server import Sku
from .._model.shape import ModelShape
from .sharing import CONTEXT_MIB

FLOAT = 4
_SUFFIXES = {"k": 10**3, "m": 10**6, "K": 2**10, "M": 2**20}  # as vLLM reads them
# Bytes a number, by the names of all three engines. A quantised block of 32 has a scale of two bytes.
CACHE_TYPES = {
    **dict.fromkeys(("f16", "bf16", "auto", "fp16", "float16", "bfloat16"), 2.0),
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2"), 1.0),
    "f32": 4.0,
    "q8_0": 34 / 32,
    "q4_0": 18 / 32,
}


@dataclass(frozen=True)
class ServingLoad:
    """What an engine is asked to do with a model."""

    context: int  # of one request
    parallel: int
    cache_type: str
    flash_attention: bool | None
    cards: int


@dataclass(frozen=True)
class MemoryUse:
    """Bytes on each card, and the load as the engine adjusts it."""

    load: ServingLoad
    weights: float
    cache: float
    working: float
    gpu_buffers: float = 0

    def in_mib(self) -> Estimate:
        weights, cache, working, buffers = (
            math.ceil(part / MIB) for part in (self.weights, self.cache, self.working, self.gpu_buffers)
        )
        return Estimate(self.load, weights, cache, working, buffers)


@dataclass(frozen=True)
class Estimate:
    """MiB on each card."""

    load: ServingLoad
    weights_mib: int
    kv_cache_mib: int
    working_mib: int
    gpu_buffers_mib: int
    driver_mib: int = CONTEXT_MIB
    headroom_mib: int = 0  # what the engine leaves unused

    @property
    def reserve_mib(self) -> int:
        """What is counted only on a GPU."""
        return self.driver_mib + self.gpu_buffers_mib + self.headroom_mib

    @property
    def total_mib(self) -> int:
        return self.weights_mib + self.kv_cache_mib + self.working_mib + self.reserve_mib


class Estimator:
    def estimate(self, sku: Sku, shapes: Mapping[str, ModelShape], cards: int, card_mib: int) -> Estimate:
        """For the warm models together, and for any one alone. `shapes` has each model by its name.

        `card_mib` is the size of a whole card where the server gets whole ones, else zero.
        """
        raise NotImplementedError

    def warnings(self, sku: Sku) -> list[str]:
        """About settings that it does not count."""
        return []

    def cannot_split(self, sku: Sku, shapes: Sequence[ModelShape], cards: int) -> str | None:
        """Why it cannot spread these models over that many cards."""
        raise NotImplementedError

    def with_cache(self, sku: Sku, cache_type: str | None, flash_attention: bool | None) -> Sku:
        """The SKU with these two said in the engine's own settings."""
        raise NotImplementedError


def count_in(text: str | None) -> int | None:
    """None for what is no positive number; the engines then take their default, or refuse to start."""
    word = (text or "").strip("\"' ")
    try:
        number = int(float(word[:-1]) * _SUFFIXES[word[-1]] if word[-1:] in _SUFFIXES else int(word))
    except (ValueError, OverflowError):
        return None
    return number if 0 < number < 2**63 else None


def image_numbers(shape: ModelShape, *, flash_attention: bool) -> int:
    """The most that a vision encoder holds at once. Its heads are 64 wide or more."""
    scores = 0 if flash_attention else shape.image_patches * shape.image_width // 64
    return shape.image_patches * (12 * shape.image_width + scores)
