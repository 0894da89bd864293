"""Memory under Ollama, after release 0.32.15: server/sched.go, server/routes.go and llm/llama_server.go."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace

from ..._model.parameters import Parameters
from ..._model.quantities import MIB
from ..._model.requests import Model
from ..._model.server import Sku
from ..._model.shape import CacheGroup, ModelShape
from ..llama_server import BATCH, FIT_MARGIN_MIB, cannot_share_layers, llama_server_use
from ..memory_use import CACHE_TYPES, Estimate, Estimator, ServingLoad, count_in
from .contexts import CONTEXTS, ONE_AT_A_TIME
from .memory_0_24 import QUANTISED, use_before_0_30
from .names import stored_name
from .versions import runs_llama_server

_BATCHES = ((32768, 2048), (4096, 1024), (0, BATCH))  # each above so many tokens of context, where there is room
_EMBEDDING_BATCH = 2048
_BESIDE_OTHERS = 0.8  # of the free memory, the most that a model's weights and cache may take without evicting one


class OllamaEstimator(Estimator):
    def estimate(self, sku: Sku, shapes: Mapping[str, ModelShape], cards: int, card_mib: int) -> Estimate:
        if context := count_in(sku.env.get("OLLAMA_CONTEXT_LENGTH")) or sku.context:
            return _at_context(sku, shapes, context, cards, card_mib)
        (__, shortest), *longer = reversed(CONTEXTS)
        found = _at_context(sku, shapes, shortest, cards, card_mib)
        for gib, context in longer:
            # The need may itself be enough memory for the next longer context.
            if max(found.total_mib, card_mib) * cards >= gib * 1024:
                found = _at_context(sku, shapes, context, cards, card_mib)
        return found

    def cannot_split(self, sku: Sku, shapes: Sequence[ModelShape], cards: int) -> str | None:
        return cannot_share_layers("Ollama", shapes, cards)

    def with_cache(self, sku: Sku, cache_type: str | None, flash_attention: bool | None) -> Sku:
        env = {"OLLAMA_KV_CACHE_TYPE": cache_type} if cache_type else {}
        if flash_attention is not None or cache_type in QUANTISED:  # which needs it
            env["OLLAMA_FLASH_ATTENTION"] = "0" if flash_attention is False else "1"
        return replace(sku, env={**env, **sku.env})


def _word(text: str | None) -> str:
    return (text or "").strip("\"' ").lower()


def _switch(text: str | None) -> bool | None:
    return _word(text) not in ("0", "f", "false") if _word(text) else None


def _served_on(sku: Sku, weights: str) -> Iterator[tuple[Model, Parameters]]:
    """The models that have these weights, each with the parameters that bear on memory."""
    base = next((it for it in sku.models if it.name == weights), Model(weights))
    for model in (base, *(it for it in sku.models if it.base == weights)):
        own, inherited = model.parameters, base.parameters
        yield (
            model,
            Parameters(num_ctx=own.num_ctx or inherited.num_ctx, num_batch=own.num_batch or inherited.num_batch),
        )


def _as_imported(shape: ModelShape) -> ModelShape:
    if not (shape.latent and shape.format == "safetensors" and shape.architecture == "deepseek2"):
        return shape
    # Ollama's import leaves out what the compressed cache needs.
    whole = CacheGroup(shape.layers, shape.heads, shape.key_length, shape.value_length)
    return replace(shape, caches=(whole,), latent=False)


def _load(sku: Sku, shape: ModelShape, context: int, cards: int) -> ServingLoad:
    context, setting = max(context, 2048 if shape.image_patches else 4), sku.env.get
    is_serial = shape.embedding or shape.architecture in ONE_AT_A_TIME
    cache_type = _word(setting("OLLAMA_KV_CACHE_TYPE"))
    return ServingLoad(
        context=min(context, shape.trained_context or context),
        parallel=1 if is_serial else count_in(setting("OLLAMA_NUM_PARALLEL")) or sku.parallel or 1,
        cache_type=cache_type if cache_type in CACHE_TYPES else "f16",
        flash_attention=_switch(setting("OLLAMA_FLASH_ATTENTION")),
        cards=cards,
    )


def _batch(shape: ModelShape, load: ServingLoad, card_mib: int) -> int:
    """A larger one is taken only where the card has room. From a slice, Ollama sees the whole card's."""
    if shape.embedding:
        return _EMBEDDING_BATCH
    if card_mib or load.flash_attention is False:
        return BATCH
    return next(batch for above, batch in _BATCHES if load.context * load.parallel > above)


def _alone(sku: Sku, shape: ModelShape, load: ServingLoad, batch: int) -> Estimate:
    if runs_llama_server(sku):
        return llama_server_use(shape, load, batch=batch).in_mib()
    return use_before_0_30(shape, load, new_engine=bool(_switch(sku.env.get("OLLAMA_NEW_ENGINE")))).in_mib()


def _headroom_mib(sku: Sku, loaded: Sequence[Estimate]) -> int:
    if not runs_llama_server(sku):
        return math.ceil((count_in(sku.env.get("OLLAMA_GPU_OVERHEAD")) or 0) / MIB)
    target = _word(sku.env.get("LLAMA_ARG_FIT_TARGET"))
    margin = 0 if target == "0" else max(count_in(it) or FIT_MARGIN_MIB for it in target.split(","))
    wanted = (math.ceil((it.weights_mib + it.kv_cache_mib) / _BESIDE_OTHERS) - it.total_mib for it in loaded)
    return max(margin, *wanted) if len(loaded) > 1 else margin


def _together(sku: Sku, loaded: Sequence[Estimate]) -> Estimate:
    """Each loaded model is a process with a driver context of its own, so every part adds up."""
    whole = Estimate(loaded[0].load, *map(sum, zip(*(astuple(it)[1:] for it in loaded))))
    return replace(whole, headroom_mib=_headroom_mib(sku, loaded))


def _at_context(sku: Sku, shapes: Mapping[str, ModelShape], context: int, cards: int, card_mib: int) -> Estimate:
    warm_names = {stored_name(name) for name in sku.warm or ()}
    needs, warm = [], []
    for weights, shape in shapes.items():
        found = {}
        for model, parameters in _served_on(sku, weights):
            # A model's num_ctx wins over the server's setting.
            load = _load(sku, shape, parameters.num_ctx or shape.own_context or context, cards)
            found[model] = _alone(sku, _as_imported(shape), load, parameters.num_batch or _batch(shape, load, card_mib))
        needs += [_together(sku, [it]) for it in found.values()]
        # One process holds a set of weights, for one of these at a time.
        if any(stored_name(model.name) in warm_names for model in found):
            warm.append(max(found.values(), key=lambda it: it.total_mib))
    return max([*needs, *([_together(sku, warm)] if warm else [])], key=lambda it: it.total_mib)
