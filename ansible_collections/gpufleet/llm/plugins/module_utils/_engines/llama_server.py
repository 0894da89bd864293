"""What llama.cpp's server allocates for a model. Ollama runs it too, from release 0.30."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .._model.shape import CacheGroup, ModelShape
from .memory_use import CACHE_TYPES, FLOAT, MemoryUse, ServingLoad, image_numbers

BATCH = 512
_PADDING = 256


def cannot_share_layers(name: str, shapes: Sequence[ModelShape], cards: int) -> str | None:
    most = min((shape.layers + 1 for shape in shapes), default=cards)
    return f"{name} gives each card whole layers, so it can use {most} at most." if cards > most else None


def on_each_card(shape: ModelShape, use: MemoryUse) -> MemoryUse:
    """Cards take whole layers, so one may get a layer, or the output table, more than its share."""
    cards, uneven = use.load.cards, max(use.weights / shape.layers, shape.input_bytes) + shape.projector_bytes
    return replace(
        use,
        weights=min(use.weights, use.weights / cards + uneven),
        cache=min(use.cache, use.cache / cards + use.cache / shape.layers),
    )


def _cells(group: CacheGroup, load: ServingLoad) -> int:
    """For one request."""
    tokens = min(load.context, group.window + BATCH) if group.window else load.context
    return -(-tokens // _PADDING) * _PADDING


def llama_server_use(shape: ModelShape, load: ServingLoad) -> MemoryUse:
    """The input table stays in the host's memory. Flash attention is on unless it is turned off."""
    flash, cache = load.flash_attention is not False, float(shape.state_bytes)
    for group in shape.caches:
        numbers = group.heads * (group.key_length + (0 if shape.latent else group.value_length))
        cache += group.layers * _cells(group, load) * numbers * CACHE_TYPES[load.cache_type]
    longest = max((_cells(group, load) for group in shape.caches), default=0)
    feed_forward = max(3 * shape.feed_forward, shape.experts_used * (3 * shape.expert_width + shape.width))
    attention = longest * (2 if flash else 1 + shape.heads) + 3 * shape.heads * shape.key_length
    step = max(attention, feed_forward, shape.vocabulary) + 5 * shape.width
    working = FLOAT * (BATCH * step + image_numbers(shape, flash_attention=flash))
    weights = shape.weight_bytes - (0 if shape.tied else shape.input_bytes) + shape.projector_bytes
    return on_each_card(shape, MemoryUse(replace(load, flash_attention=flash), weights, cache * load.parallel, working))
