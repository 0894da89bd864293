"""How much GPU memory a model takes, and how much a SKU needs on each of its cards."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from .._model.quantities import MIB
from .._model.server import Sku
from .._model.shape import ModelShape, shape_key
from .huggingface.engine import HuggingFaceEngine, flag_value
from .huggingface.memory import heads_divide, huggingface_use
from .memory_use import CACHE_TYPES, Load, Use, known_cache_type
from .ollama.engine import _CONTEXTS
from .ollama.memory import ollama_use
from .sglang.engine import Sglang
from .sharing import CONTEXT_MIB
from .vllm.engine import Vllm

DEFAULT_CONTEXT = 4096
_HUB_ENGINES: Mapping[str, HuggingFaceEngine] = {"vllm": Vllm(), "sglang": Sglang()}
_STAGE_FLAGS = ("--pipeline-parallel-size", "-pp", "--pp-size")
_COPY_FLAGS = ("--data-parallel-size", "-dp", "--dp-size")
_SUFFIXES = {"k": 10**3, "m": 10**6, "K": 2**10, "M": 2**20}  # as vLLM reads them


@dataclass(frozen=True)
class Estimate:
    """MiB on each card, and the settings that the engine would really use."""

    weights_mib: int
    kv_cache_mib: int
    working_mib: int
    gpu_buffers_mib: int
    driver_mib: int
    context: int
    parallel: int
    cache_type: str

    @property
    def reserve_mib(self) -> int:
        """What is counted only on a GPU."""
        return self.driver_mib + self.gpu_buffers_mib

    @property
    def total_mib(self) -> int:
        return self.weights_mib + self.kv_cache_mib + self.working_mib + self.reserve_mib


def estimate(
    shape: ModelShape,
    context: int | None = None,
    parallel: int | None = None,
    cache_type: str | None = None,
    *,
    engine: str = "ollama",
    flash_attention: bool | None = None,
    cards: int = 1,
) -> Estimate:
    """`context` is that of one request. What is None is the engine's default."""
    context = context or (shape.own_context if engine == "ollama" else shape.trained_context) or DEFAULT_CONTEXT
    load = Load(context, parallel or 1, known_cache_type(cache_type or "f16"), flash_attention, cards)
    return _in_mib(
        ollama_use(shape, load) if engine == "ollama" else huggingface_use(shape, load, windows=engine == "vllm")
    )


def _in_mib(use: Use) -> Estimate:
    weights, cache, working, buffers = (
        math.ceil(part / MIB) for part in (use.weights, use.cache, use.working, use.gpu_buffers)
    )
    load = use.load
    return Estimate(weights, cache, working, buffers, CONTEXT_MIB, load.context, load.parallel, load.cache_type)


def sku_need_mib(
    sku: Sku, env: Mapping[str, str], shapes: Mapping[str, ModelShape], cards: int = 1, *, card_mib: int = 0
) -> int | None:
    """MiB on each of `cards` for the warm models together, and for any one alone; None if a shape is missing.

    `env` is laid over the SKU's. `card_mib` is the size of a whole card, where the server gets whole ones: with no
    context set, Ollama takes a longer one on larger cards.
    """
    if not sku.models or any(shape_key(model) not in shapes for model in sku.models):
        return None
    named = {model.name: shapes[shape_key(model)] for model in sku.models}
    if sku.engine != "ollama":
        return max(_hub_need(sku, shape, cards) for shape in named.values())
    env = {**sku.env, **env}
    if context := _count(env.get("OLLAMA_CONTEXT_LENGTH")) or sku.context:
        return _ollama_need(sku, env, named, context, cards)
    need = 0
    for gib, context in reversed(_CONTEXTS):
        # The need may itself be enough memory for the next longer context.
        if max(need, card_mib) * cards >= gib * 1024:
            need = _ollama_need(sku, env, named, context, cards)
    return need


def splits_over(sku: Sku, shapes: Mapping[str, ModelShape], cards: int) -> bool:
    """Whether the engine can spread the models over that many cards. A model of unknown shape does not object."""
    known = [shapes[name] for name in map(shape_key, sku.models) if name in shapes]
    if sku.engine == "ollama":
        return all(cards <= shape.layers + 1 for shape in known)
    ways, stages, copies = _split(sku, cards)
    return ways * stages * copies == cards and all(heads_divide(it, ways) and stages <= it.layers for it in known)


def _count(text: str | None) -> int | None:
    """None for what is no positive number; the engines then take their default, or refuse to start."""
    word = (text or "").strip("\"' ")
    try:
        number = int(float(word[:-1]) * _SUFFIXES[word[-1]] if word[-1:] in _SUFFIXES else int(word))
    except (ValueError, OverflowError):
        return None
    return number if 0 < number < 2**63 else None


def _switch(text: str | None) -> bool | None:
    word = (text or "").strip("\"' ").lower()
    return word not in ("0", "f", "false") if word else None


def _ollama_need(sku: Sku, env: Mapping[str, str], named: Mapping[str, ModelShape], context: int, cards: int) -> int:
    parallel = _count(env.get("OLLAMA_NUM_PARALLEL")) or sku.parallel or 1
    cache_type = env.get("OLLAMA_KV_CACHE_TYPE", "").strip("\"' ").lower()
    flash, new_engine = _switch(env.get("OLLAMA_FLASH_ATTENTION")), bool(_switch(env.get("OLLAMA_NEW_ENGINE")))
    totals = {}
    for name, shape in named.items():
        load = Load(shape.own_context or context, parallel, cache_type, flash, cards)
        totals[name] = _in_mib(ollama_use(shape, load, new_engine=new_engine)).total_mib
    # Each loaded model is a process with a driver context of its own.
    together = sum(totals.get(name, 0) for name in set(sku.warm or ()))
    return max(together, *totals.values()) + math.ceil((_count(env.get("OLLAMA_GPU_OVERHEAD")) or 0) / MIB)


def _split(sku: Sku, cards: int) -> tuple[int, int, int]:
    """Tensor-parallel ways, pipeline stages and copies."""
    stages, copies = flag_value(sku.args, _STAGE_FLAGS), flag_value(sku.args, _COPY_FLAGS)
    if stages is None and copies is None:
        return cards, 1, 1
    ways = flag_value(sku.args, _HUB_ENGINES[sku.engine].tensor_flags)
    return _count(ways) or 1, _count(stages) or 1, _count(copies) or 1


def _hub_need(sku: Sku, shape: ModelShape, cards: int) -> int:
    engine, (ways, stages, __) = _HUB_ENGINES[sku.engine], _split(sku, cards)
    context = sku.context or _count(flag_value(sku.args, engine.context_flags)) or shape.trained_context
    parallel = sku.parallel or _count(flag_value(sku.args, engine.parallel_flags)) or 1
    cache_type = (flag_value(sku.args, ["--kv-cache-dtype"]) or "").lower()
    load = Load(context or DEFAULT_CONTEXT, parallel, cache_type if cache_type in CACHE_TYPES else "f16", None, ways)
    found = _in_mib(huggingface_use(shape, load, windows=sku.engine == "vllm", stages=stages))
    # The engine takes only a share of what it is given. SGLang's working memory comes on top of that share.
    held = found.weights_mib + found.kv_cache_mib
    held *= 2 if flag_value(sku.args, ["--dtype"]) in ("float", "float32") else 1
    within = held + (found.working_mib if sku.engine == "vllm" else 0)
    return max(held + found.working_mib + found.reserve_mib, math.ceil(within / engine.usable_share))
