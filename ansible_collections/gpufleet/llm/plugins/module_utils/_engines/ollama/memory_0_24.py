"""Memory under Ollama before 0.30, after release 0.24: fs/ggml/ggml.go, llm/server.go and kvcache/causal.go.

It has two runners. For llama.cpp it works the figure out, and places the model by it. Its own engine allocates,
and reports what that took.
"""

from __future__ import annotations

from dataclasses import replace

from ..._model.shape import CacheGroup, ModelShape
from ..llama_server import BATCH, feed_forward_numbers, on_each_card
from ..memory_use import CACHE_TYPES, FLOAT, MemoryUse, ServingLoad, image_numbers
from .contexts import ONE_AT_A_TIME

_PADDING = 256
QUANTISED = ("q8_0", "q4_0")
_FLASH_BY_DEFAULT = (ONE_AT_A_TIME - {"mllama"}) | {
    *("bert", "gemma3", "gemma4", "glm4moelite", "glmocr", "gptoss", "gpt-oss", "mistral3", "olmo3"),
    *("qwen3", "qwen3moe"),
}
_OWN_ENGINE = _FLASH_BY_DEFAULT | {
    *("deepseek2", "deepseekocr", "gemma3n", "laguna", "llama4", "mllama", "nomic-bert", "qwen25vl"),
}
_ALSO_IN_OWN_ENGINE = {"llama", "gemma2", "qwen2"}
_NEVER_FLASH = {"gemma2", "grok"}
_ENCODERS = {"bert", "nomic-bert"}
# These keep more than their window, so that a conversation can go on from the cache.
_LEAST_KEPT = {"gptoss": 4096, "gpt-oss": 4096, "gemma4": 4096}
# llama.cpp's graph has a formula for these, and a rule of thumb for the rest.
_WITH_FORMULA = {"llama", "gemma", "gemma2", "command-r", "qwen2", "phi2", "stablelm", "chatglm"}
_CHECKPOINTS = 24  # copies of a recurrent state that the engine keeps (kvcache/recurrent.go)


def use_before_0_30(shape: ModelShape, asked: ServingLoad, *, new_engine: bool) -> MemoryUse:
    name = shape.architecture
    own = (name in _OWN_ENGINE or (new_engine and name in _ALSO_IN_OWN_ENGINE)) and not shape.projector_bytes
    load = _adjusted(shape, asked)
    return on_each_card(shape, _own_engine(shape, load) if own else _llama_cpp(shape, load))


def _adjusted(shape: ModelShape, asked: ServingLoad) -> ServingLoad:
    name = shape.architecture
    wanted = name in _FLASH_BY_DEFAULT if asked.flash_attention is None else asked.flash_attention
    flash = wanted and shape.key_length == shape.value_length and not shape.embedding and name not in _NEVER_FLASH
    return replace(
        asked,
        cache_type=asked.cache_type if flash and asked.cache_type in QUANTISED else "f16",
        flash_attention=flash,
    )


def _cache_bytes(group: CacheGroup, cells: int, load: ServingLoad) -> float:
    return group.layers * cells * group.heads * (group.key_length + group.value_length) * CACHE_TYPES[load.cache_type]


def _logits(shape: ModelShape, tokens: int) -> int:
    return FLOAT * tokens * (shape.width + shape.vocabulary)


def _llama_cpp(shape: ModelShape, load: ServingLoad) -> MemoryUse:
    """Every layer keeps the whole context, window or not, and the input table stays in the host's memory."""
    cells = load.context * load.parallel
    batch = load.context if shape.embedding else min(BATCH, load.context)
    weights = shape.weight_bytes - (0 if shape.tied else shape.input_bytes)
    cache = sum(_cache_bytes(group, cells, load) for group in shape.caches) + shape.state_bytes * load.parallel
    # The larger of Ollama's two figures for the graph, as it chooses cards by that one.
    queries = shape.heads * shape.key_length
    attention = FLOAT * batch * (2 + 4 * shape.width + 2 * queries + cells * (1 + shape.heads))
    attention += FLOAT * cells * max(shape.width, 8 * shape.key_length) + shape.width * queries * 9 // 16
    output = _logits(shape, batch) + FLOAT * batch * shape.width + shape.width * shape.vocabulary * 105 // 128
    if shape.architecture not in _WITH_FORMULA:
        fewest = min((group.heads for group in shape.caches), default=1)
        attention = int(shape.heads // fewest * cache / 6)
    spare_layer = (weights + cache) / shape.layers
    images = FLOAT * image_numbers(shape, flash_attention=False)
    buffers = max(attention, output, FLOAT * batch * feed_forward_numbers(shape)) + spare_layer + images
    return MemoryUse(load, weights + shape.projector_bytes, cache, _logits(shape, load.parallel), buffers)


def _cells(shape: ModelShape, group: CacheGroup, load: ServingLoad, batch: int) -> int:
    kept = max(group.window + (load.parallel > 1), _LEAST_KEPT.get(shape.architecture, 0))
    cells = load.parallel * kept + batch if group.window and kept < load.context else load.parallel * load.context
    return -(-cells // _PADDING) * _PADDING


def _own_engine(shape: ModelShape, load: ServingLoad) -> MemoryUse:
    encoder = shape.architecture in _ENCODERS
    batch = load.context if encoder else min(BATCH, load.context)
    cells = {} if encoder else {group: _cells(shape, group, load, batch) for group in shape.caches}
    cache = sum(_cache_bytes(group, count, load) for group, count in cells.items())
    cache += shape.state_bytes * load.parallel * (1 + _CHECKPOINTS)
    longest = max(cells.values(), default=batch)
    # The graph's tensors share one buffer, so its largest step counts, on top of the hidden states around it.
    scores = 0 if load.flash_attention else longest * shape.heads
    queries = shape.heads * max((group.key_length for group in shape.caches), default=0)
    step = max(scores + 3 * queries, feed_forward_numbers(shape)) + 5 * shape.width
    mask = batch * sum(cells.values())  # flash attention makes a copy of it in 16 bits
    working = FLOAT * batch * step + (2 * mask if load.flash_attention else 0) + _logits(shape, load.parallel)
    working += FLOAT * image_numbers(shape, flash_attention=bool(load.flash_attention))
    weights = shape.weight_bytes + (shape.input_bytes if shape.tied else 0)  # a tied table is loaded twice
    # A card gets its own copy of the mask, and later releases make room for a whole batch's logits.
    return MemoryUse(load, weights, cache, working, FLOAT * mask + (0 if encoder else _logits(shape, batch)))
