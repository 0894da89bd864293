"""A model's shape from a Hugging Face config.json."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..._model.errors import GpufleetError
from ..._model.shape import MOST_DOUBTS, ModelShape
from .config_doubts import is_of_the_cache, unread
from .config_layers import Block, blocks_of, layer_count, unknown_kinds
from .config_weights import ENCODERS, expert_width, layer_bytes, recurrent_part, table_bytes
from .gguf import Tensor
from .quantization import Quantization, not_followed
from .values import Values, checked_shape, image_patches

# GGUF's name, where that is not model_type without its underscores.
_NAMES = {
    **dict.fromkeys(("mistral", "mixtral"), "llama"),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3"), "deepseek2"),
    "cohere": "command-r",
    "ministral3": "mistral3",
    "nemotron_h": "nemotron_h",
    "nomic_bert": "nomic-bert",
}
_TIED_UNLESS_SAID = ENCODERS | {"gpt2", "gemma", "gemma2", "gemma3", "gemma3n", "gemma4", "command-r", "cohere2"}
_TIED_UNLESS_SAID |= {"bloom", "lfm2", "lfm2moe", "mamba"}
# What Gemma 3's files leave to the defaults of the transformers library.
_GEMMA3 = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "vocab_size": 262208,
    "max_position_embeddings": 131072,
}
_USED_KEYS = ("num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts", "moe_k")
_MOST_KEYS = 4096


def _language_model(config: Mapping[str, Any]) -> tuple[str, Values]:
    """Its architecture and its keys."""
    nested = (Values(config.get(it)).data for it in ("text_config", "llm_config", "language_config"))
    merged = {**config, **next(filter(None, nested), {})}
    if len(merged) > _MOST_KEYS:
        raise GpufleetError(f"it has {len(merged)} keys; the limit is {_MOST_KEYS}.")
    kind = str(config.get("model_type") or merged.get("model_type") or "unknown").removesuffix("_text")
    name = _NAMES.get(kind, kind.replace("_", ""))
    return name, Values({**(_GEMMA3 if name == "gemma3" else {}), **merged})


def _doubts(text: Values, blocks: Sequence[Block], width: int, more: Sequence[str], *, weighed: bool) -> list[str]:
    """Where the files give the weights, only the cache is in doubt."""
    names = {*unread(text, (it.keys for it in blocks), width), *unknown_kinds(text), *more}
    return sorted(re.sub(r"[^\w:.-]", "?", it[:80]) for it in names if not weighed or is_of_the_cache(it))[:MOST_DOUBTS]


def shape_of_config(config: Mapping[str, Any], tensors: Sequence[Tensor] = (), stored_bytes: int = 0) -> ModelShape:
    """The weights are those of `tensors`, else `stored_bytes`, else what the configuration comes to."""
    (name, text), vision = _language_model(config), Values(config.get("vision_config"))
    layers = layer_count(text)
    width = text.required("hidden_size", "n_embd", "d_model", "dim")
    blocks = blocks_of(text, name, layers, width)
    attention = [it.attention for it in blocks if it.attention and not it.borrows_cache]
    states = [recurrent_part(it.keys, width)[1] for it in blocks if it.recurrent]
    vocabulary = text.number("vocab_size", "padded_vocab_size")
    trained = text.number("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "model_max_length")
    said = (text.get(it) for it in ("tie_word_embeddings", "tie_embedding"))
    tied = next((it for it in said if it is not None), name in _TIED_UNLESS_SAID)
    image_width = vision.number("embed_dim", "hidden_size", "vt_hidden_size")

    weighed = sum(it.size for it in tensors) or stored_bytes
    scheme = Values(config.get("quantization_config") or text.get("quantization_config"))
    quantization = Quantization(Values({}) if weighed else scheme, fp4_experts=text.get("expert_dtype") == "fp4")
    computed = layer_bytes(blocks, name, width, quantization)
    computed += table_bytes(name, width, vocabulary, trained, 0 if tied else quantization.bits(None, "lm_head"))
    computed += 32 * image_width**2 * vision.number("num_hidden_layers", "depth", "vt_num_hidden_layers")
    used = text.number(*_USED_KEYS)
    more = [*quantization.doubts, *not_followed(scheme), *(() if all(states) else ["layer_types:recurrent"])]
    more += ["num_layers"] if name == "longcatflash" else []  # each of which is two
    return checked_shape(
        (it.cached for it in attention),
        architecture=name,
        format="safetensors",
        layers=layers,
        width=width,
        weight_bytes=weighed or computed,
        input_bytes=2 * width * vocabulary,
        tied=not any("lm_head." in it.name or "embed_out." in it.name for it in tensors) if tensors else bool(tied),
        heads=attention[0].heads if attention else 0,
        key_length=attention[0].key if attention else 0,
        value_length=attention[0].value if attention else 0,
        latent=any(it.rank for it in attention),
        index_bytes=sum(it.indexer * 33 // 32 for it in attention),  # in FP8, with four bytes of scale to 128
        state_bytes=4 * sum(states),
        feed_forward=max(it.dense for it in blocks),
        experts_used=used,
        expert_width=max((expert_width(it.keys) for it in blocks if it.sparse), default=0),
        vocabulary=vocabulary,
        trained_context=max(trained, _stretched(Values(text.get("rope_scaling") or text.get("rope_parameters")))),
        embedding=name in ENCODERS,
        image_width=image_width,
        image_patches=image_patches(vision, image_width),
        doubts=_doubts(text, blocks, width, more, weighed=bool(weighed)),
    )


def _stretched(rope: Values) -> int:
    if "yarn" not in (rope.get("rope_type"), rope.get("type")):
        return 0
    return int(rope.number("original_max_position_embeddings") * rope.factor("factor"))
