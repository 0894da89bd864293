"""A model's shape from GGUF metadata: that of a file, or that which Ollama shows."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

from ..._model.errors import GpufleetError
from ..._model.shape import ModelShape
from .gguf import MOST_ENTRIES, Header, Tensor, tensor
from .values import FULL_EVERY, Layer, Values, checked_shape, count, image_patches

# Bits a weight by general.file_type, at the upper end of what llama.cpp's mixes come to. Only for lack of tensors.
_BITS = {0: 32, 2: 4.8, 3: 5.3, 7: 8.5, 8: 5.7, 9: 6.2, 10: 3.5, 11: 3.9, 12: 4.3, 13: 4.6, 14: 4.9, 15: 5.2, 16: 5.8}
_BITS.update({17: 5.9, 18: 6.6, 25: 4.8, 30: 4.6, 38: 5.3})


def shape_of_gguf(parts: Sequence[Header], extras: Sequence[Header] = ()) -> ModelShape:
    """`parts` are the files of one model, the first one first. `extras` are its projectors and adapters."""
    metadata = parts[0].metadata
    if (wanted := Values(metadata).number("split.count")) > len(parts):
        raise GpufleetError(f"it is one of {wanted} parts. Keep them together, named NAME-00001-of-{wanted:05}.gguf.")
    shape = _shape(metadata, [it for part in parts for it in part.tensors])
    for extra in extras:
        shape = _with_extra(shape, extra.metadata, sum(it.size for it in extra.tensors))
    return shape


def shape_of_show(answer: Mapping[str, Any]) -> ModelShape:
    """From the answer to Ollama's /api/show."""
    listed = answer.get("tensors")
    tensors = []
    for entry in map(Values, listed[:MOST_ENTRIES] if isinstance(listed, (list, tuple)) else ()):
        dimensions = [count(it, "tensors.shape") for it in entry.items("shape")[:8]]
        tensors.append(tensor(str(entry.get("name")), dimensions, str(entry.get("type")).upper()))
    shape = _shape(Values(answer.get("model_info")).data, tensors)
    if projector := Values(answer.get("projector_info")).data:
        shape = _with_extra(shape, projector, _size_of(projector, 0))
    own = re.search(r"^num_ctx +(\d{1,9})\s*$", str(answer.get("parameters")), re.MULTILINE)
    return replace(shape, own_context=int(own[1])) if own else shape


def _with_extra(shape: ModelShape, metadata: Mapping[str, Any], size: int) -> ModelShape:
    vision = Values(metadata, "clip.vision.")
    width = min(vision.number("embedding_length"), 10**9)
    return replace(
        shape,
        projector_bytes=count(shape.projector_bytes + size, "the projector's size"),
        image_width=width or shape.image_width,
        image_patches=min(image_patches(vision, width), 10**9) or shape.image_patches,
    )


def _size_of(metadata: Mapping[str, Any], otherwise: int) -> int:
    general = Values(metadata, "general.")
    bits = 16 if general.get("file_type") is None else _BITS.get(general.number("file_type"), 16)
    return math.ceil((general.number("parameter_count") or otherwise) * bits / 8)


def _windowed(model: Values, name: str, layers: int) -> list[bool]:
    if pattern := model.items("attention.sliding_window_pattern"):
        return [bool(pattern[at % len(pattern)]) for at in range(layers)]
    every = model.number("attention.sliding_window_pattern") or FULL_EVERY.get(name, 1)
    return [(at + 1) % every != 0 for at in range(layers)]


def _attention(model: Values, name: str, kv_heads: Sequence[int], key: int, value: int) -> Iterator[Layer]:
    window = model.number("attention.sliding_window", "attention.chunk_size") or (8192 if name == "llama4" else 0)
    with_cache = kv_heads[: max(len(kv_heads) - model.number("attention.shared_kv_layers"), 0)]
    for heads, windowed in zip(with_cache, _windowed(model, name, len(kv_heads))):
        if heads and model.number("attention.key_length_mla"):
            rank = model.number("attention.kv_lora_rank")
            yield 1, rank + model.number("rope.dimension_count"), rank, 0
        elif heads and windowed:
            local_key, local_value = (model.number(f"attention.{it}_length_swa") for it in ("key", "value"))
            yield heads, local_key or key, local_value or value, window
        elif heads:
            yield heads, key, value, 0


def _state_numbers(model: Values, width: int) -> int:
    inner, state = model.number("ssm.inner_size"), model.number("ssm.state_size")
    convolved = max(model.number("ssm.conv_kernel") - 1, 0) * (inner + 2 * model.number("ssm.group_count") * state)
    return convolved + inner * state + width * (model.number("shortconv.l_cache") + model.number("wkv.head_size"))


def _shape(metadata: Mapping[str, Any], tensors: Sequence[Tensor]) -> ModelShape:
    name = metadata.get("general.architecture")
    if not isinstance(name, str):
        raise GpufleetError("it has no general.architecture, so it describes no model.")
    model, vision = Values(metadata, f"{name}."), Values(metadata, f"{name}.vision.")
    layers, width = model.layers("block_count"), model.required("embedding_length")
    heads = model.number("attention.head_count")
    key, value = (model.number(f"attention.{it}_length") or (heads and width // heads) for it in ("key", "value"))
    kv_heads = model.by_layer("attention.head_count_kv", layers, heads)
    if (interval := model.number("full_attention_interval")) and all(kv_heads):
        kv_heads = [0 if (at + 1) % interval else it for at, it in enumerate(kv_heads)]
    named = {it.name: it for it in tensors}
    table, tokens = named.get("token_embd.weight"), metadata.get("tokenizer.ggml.tokens")
    vocabulary = table.dimensions[-1] if table and table.dimensions else model.number("vocab_size")
    vocabulary = vocabulary or (len(tokens) if isinstance(tokens, Sized) else 0)
    dense, experts = model.number("feed_forward_length"), model.number("expert_count")
    expert_width = experts and (model.number("expert_feed_forward_length") or dense)
    in_layer = width * ((heads + max(kv_heads)) * (key + value) + 3 * (experts * expert_width or dense))
    return checked_shape(
        _attention(model, name, kv_heads, key, value),
        architecture=name,
        layers=layers,
        width=width,
        weight_bytes=sum(it.size for it in tensors) or _size_of(metadata, layers * in_layer + 2 * width * vocabulary),
        input_bytes=table.size if table else 0,
        tied=bool(table) and "output.weight" not in named,
        heads=heads,
        key_length=key,
        value_length=value,
        latent=bool(model.number("attention.key_length_mla")),
        state_bytes=4 * _state_numbers(model, width) * (kv_heads.count(0) or layers),
        feed_forward=dense if not experts or "blk.0.ffn_up.weight" in named else 0,
        experts_used=model.number("expert_used_count"),
        expert_width=expert_width,
        vocabulary=vocabulary,
        trained_context=model.number("context_length"),
        embedding=model.get("pooling_type") is not None,
        image_width=vision.number("embedding_length"),
        image_patches=image_patches(vision, vision.number("embedding_length")),
    )
