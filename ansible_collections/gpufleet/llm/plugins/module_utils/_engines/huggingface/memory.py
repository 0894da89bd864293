"""Memory under vLLM and SGLang. Both fill what they are given with cache, so this is the least that serves the load."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..._model.server import Sku
from ..._model.shape import ModelShape
from ..flags import flag_value
from ..memory_use import CACHE_TYPES, FLOAT, Estimate, Estimator, MemoryUse, ServingLoad, count_in, image_numbers
from .adapters import USUAL_RANK
from .engine import HuggingFaceEngine, adapters_of

_BATCH_TOKENS = 8192  # of one step of a chunked prefill
_SAMPLED = 256  # requests whose logits are held at once
_HALF = 2
_UNSTATED_CONTEXT = 4096
_CACHE_FLAG = "--kv-cache-dtype"


@dataclass(frozen=True)
class HuggingFaceEstimator(Estimator):
    engine: HuggingFaceEngine
    frees_beyond_window: bool  # layers with a sliding window keep only that
    works_within_share: bool  # its working memory is part of the share of a card that it takes, not on top

    def estimate(self, sku: Sku, shapes: Mapping[str, ModelShape], cards: int, card_mib: int) -> Estimate:
        return max((self._of_model(sku, shape, cards) for shape in shapes.values()), key=lambda it: it.total_mib)

    def cannot_split(self, sku: Sku, shapes: Sequence[ModelShape], cards: int) -> str | None:
        name, (ways, stages, copies) = self.engine.name, self.engine.split(sku, cards)
        if ways * stages * copies != cards * sku.nodes:
            return f"args has {name} use {ways * stages * copies} cards, not {cards * sku.nodes}."
        for shape in shapes:
            if not _heads_divide(shape, ways):
                heads = f"{shape.heads} heads and {shape.kv_heads} key-value heads"
                return f"{name} cannot share {heads} among {ways} cards. Take a number that divides them."
            if stages > shape.layers:
                return f"{name} cannot make {stages} stages of {shape.layers} layers. Take fewer."
        return None

    def with_cache(self, sku: Sku, cache_type: str | None, flash_attention: bool | None) -> Sku:
        return replace(sku, args=(*sku.args, _CACHE_FLAG, cache_type)) if cache_type else sku

    def _of_model(self, sku: Sku, shape: ModelShape, cards: int) -> Estimate:
        engine, (ways, stages, __) = self.engine, self.engine.split(sku, cards)
        context = sku.context or count_in(flag_value(sku.args, engine.context_flags)) or shape.trained_context
        parallel = sku.parallel or count_in(flag_value(sku.args, engine.parallel_flags)) or 1
        asked = (flag_value(sku.args, [_CACHE_FLAG]) or "").lower()
        load = ServingLoad(context or _UNSTATED_CONTEXT, parallel, asked if asked in CACHE_TYPES else "f16", None, ways)
        use = _use(shape, load, stages, windows=self.frees_beyond_window)
        ranks = engine.adapter_slots(sku) * (engine.rank_limit(sku) or USUAL_RANK) if adapters_of(sku) else 0
        found = replace(use, weights=use.weights + ranks * _rank_bytes(shape, ways, stages)).in_mib()
        if flag_value(sku.args, ["--dtype"]) in ("float", "float32"):
            found = replace(found, weights_mib=2 * found.weights_mib, kv_cache_mib=2 * found.kv_cache_mib)
        within = found.weights_mib + found.kv_cache_mib + (found.working_mib if self.works_within_share else 0)
        return replace(found, headroom_mib=max(0, math.ceil(within / engine.usable_share) - found.total_mib))


def _heads_divide(shape: ModelShape, ways: int) -> bool:
    """Query heads are shared out; key-value heads are too, or are copied where there are fewer than cards."""
    return shape.heads % ways == 0 and all(it.heads % ways == 0 or ways % it.heads == 0 for it in shape.caches)


def _rank_bytes(shape: ModelShape, ways: int, stages: int) -> float:
    """One rank of an adapter on a dense layer's seven matrices. Of each pair, only one half is shared out."""
    heads = 2 * (shape.heads + shape.kv_heads) * shape.key_length
    return _HALF * -(-shape.layers // stages) * (7 * shape.width + (heads + 3 * shape.feed_forward) / ways)


def _use(shape: ModelShape, load: ServingLoad, stages: int, *, windows: bool) -> MemoryUse:
    """`load.cards` are one tensor-parallel group, and `stages` such groups make a pipeline."""
    numbers = 0
    for group in () if shape.embedding else shape.caches:
        tokens = min(load.context, group.window + _BATCH_TOKENS) if windows and group.window else load.context
        length = group.key_length + (0 if shape.latent else group.value_length)
        numbers += group.layers * tokens * -(-group.heads // load.cards) * length
    besides = shape.index_bytes * load.context + shape.state_bytes / load.cards
    cache = (numbers * CACHE_TYPES[load.cache_type] + besides) * load.parallel
    inner = 3 * max(shape.feed_forward, shape.experts_used * shape.expert_width) / load.cards
    working = _HALF * _BATCH_TOKENS * (inner + (4 + shape.experts_used) * shape.width)
    working += _HALF * image_numbers(shape, flash_attention=True)
    if not shape.embedding:
        working += 3 * FLOAT * _SAMPLED * shape.vocabulary  # the logits, sorted, and as probabilities
    share = -(-shape.layers // stages) / shape.layers
    weights = min(shape.weight_bytes, shape.weight_bytes * share + shape.input_bytes) / load.cards
    return MemoryUse(load, weights, cache * share, working)
