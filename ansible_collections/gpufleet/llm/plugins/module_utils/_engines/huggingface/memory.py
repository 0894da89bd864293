"""Memory under vLLM and SGLang. Both fill what they are given with cache, so this is the least that serves the load."""

from __future__ import annotations

from ..._model.shape import ModelShape
from ..memory_use import CACHE_TYPES, FLOAT, Load, Use, image_numbers

_BATCH_TOKENS = 8192  # of one step of a chunked prefill
_SAMPLED = 256  # requests whose logits are held at once
_HALF = 2


def heads_divide(shape: ModelShape, ways: int) -> bool:
    """Query heads are shared out; key-value heads are too, or are copied where there are fewer than cards."""
    return shape.heads % ways == 0 and all(it.heads % ways == 0 or ways % it.heads == 0 for it in shape.caches)


def huggingface_use(shape: ModelShape, load: Load, *, windows: bool, stages: int = 1) -> Use:
    """`load.cards` are one tensor-parallel group, and `stages` such groups make a pipeline."""
    numbers = 0
    for group in () if shape.embedding else shape.caches:
        tokens = min(load.context, group.window + _BATCH_TOKENS) if windows and group.window else load.context
        length = group.key_length + (0 if shape.latent else group.value_length)
        numbers += group.layers * tokens * -(-group.heads // load.cards) * length
    cache = (numbers * CACHE_TYPES[load.cache_type] + shape.state_bytes / load.cards) * load.parallel
    inner = 3 * max(shape.feed_forward, shape.experts_used * shape.expert_width) / load.cards
    working = _HALF * _BATCH_TOKENS * (inner + (4 + shape.experts_used) * shape.width)
    working += _HALF * image_numbers(shape, flash_attention=True)
    if not shape.embedding:
        working += 3 * FLOAT * _SAMPLED * shape.vocabulary  # the logits, sorted, and as probabilities
    share = -(-shape.layers // stages) / shape.layers
    weights = min(shape.weight_bytes, shape.weight_bytes * share + shape.input_bytes) / load.cards
    return Use(load, weights, cache * share, working)
