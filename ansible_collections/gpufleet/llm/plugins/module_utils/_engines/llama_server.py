"""What llama.cpp's server allocates for a model. Ollama runs it too, from release 0.30."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .._model.shape import CacheGroup, ModelShape
from .memory_use import CACHE_TYPES, FLOAT, MemoryUse, ServingLoad, image_numbers

BATCH = 512
FIT_MARGIN_MIB = 1024  # the default of --fit-target: to leave this free on each card, it moves layers to the CPU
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


def feed_forward_numbers(shape: ModelShape) -> int:
    """For a token: gate, up and their product, and for experts each one's result."""
    return max(3 * shape.feed_forward, shape.experts_used * (3 * shape.expert_width + shape.width))


def _cells(shape: ModelShape, group: CacheGroup, context: int, batch: int) -> int:
    """For one request. Where every layer has a window, as in Mistral 7B, llama.cpp keeps the whole context."""
    is_windowed = group.window and not all(it.window for it in shape.caches)
    tokens = min(context, group.window + batch) if is_windowed else context
    return -(-tokens // _PADDING) * _PADDING


def _numbers(shape: ModelShape, group: CacheGroup) -> int:
    """In one cell of one layer."""
    return group.heads * (group.key_length + (0 if shape.latent else group.value_length))


def llama_server_use(shape: ModelShape, load: ServingLoad, *, batch: int = BATCH) -> MemoryUse:
    """The input table stays in the host's memory. Flash attention is on unless it is turned off.

    `batch` is --ubatch-size. The compute buffer is fitted to what build 9222 logs on the CPU.
    """
    flash, batch = load.flash_attention is not False, min(batch, load.context * load.parallel)
    cells = {group: _cells(shape, group, load.context, batch) for group in shape.caches}
    layer = {group: load.parallel * count * _numbers(shape, group) for group, count in cells.items()}
    cache = sum(group.layers * numbers for group, numbers in layer.items()) * CACHE_TYPES[load.cache_type]
    longest = max(cells.values(), default=0)
    # The graph's tensors share one buffer, so its largest step counts, on top of the masks and the hidden states.
    attention = (longest // 2 if flash else longest * shape.heads) + 3 * shape.heads * shape.key_length
    step = max(attention, feed_forward_numbers(shape), shape.vocabulary) + sum(cells.values()) + 5 * shape.width
    working = FLOAT * (batch * step + image_numbers(shape, flash_attention=flash))
    # On a card, flash attention reads a quantised layer through a copy in 16 bits.
    copy = 2 * max(layer.values(), default=0) if flash and CACHE_TYPES[load.cache_type] < 2 else 0
    weights = shape.weight_bytes - (0 if shape.tied else shape.input_bytes) + shape.projector_bytes
    states = shape.state_bytes * load.parallel
    return on_each_card(shape, MemoryUse(replace(load, flash_attention=flash), weights, cache + states, working, copy))
