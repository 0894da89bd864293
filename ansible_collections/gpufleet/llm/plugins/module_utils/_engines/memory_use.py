"""What an engine is asked to do with a model, and the memory that comes of it."""

from __future__ import annotations

from dataclasses import dataclass

from .._model.errors import GpufleetError
from .._model.schema import describe, suggest
from .._model.shape import ModelShape

FLOAT = 4
# Bytes a number, by the names of all three engines. A quantised block of 32 has a scale of two bytes.
CACHE_TYPES = {
    **dict.fromkeys(("f16", "bf16", "auto", "fp16", "float16", "bfloat16"), 2.0),
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2"), 1.0),
    "f32": 4.0,
    "q8_0": 34 / 32,
    "q4_0": 18 / 32,
}


@dataclass(frozen=True)
class Load:
    context: int
    parallel: int
    cache_type: str
    flash_attention: bool | None
    cards: int


@dataclass(frozen=True)
class Use:
    """Bytes on each card, and the load as the engine adjusts it."""

    load: Load
    weights: float
    cache: float
    working: float
    gpu_buffers: float = 0


def known_cache_type(name: str) -> str:
    word = name.strip().lower()
    if word not in CACHE_TYPES:
        raise GpufleetError(f"cache_type: {describe(name)} is not valid. {suggest(word, CACHE_TYPES, 'values')}")
    return word


def image_numbers(shape: ModelShape, *, flash_attention: bool) -> int:
    """The most that a vision encoder holds at once. Its heads are 64 wide or more."""
    scores = 0 if flash_attention else shape.image_patches * shape.image_width // 64
    return shape.image_patches * (12 * shape.image_width + scores)
