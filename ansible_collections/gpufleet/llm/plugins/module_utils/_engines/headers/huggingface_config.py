"""A model's shape from a Hugging Face config.json."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..._model.shape import ModelShape
from .gguf import Tensor
from .values import FULL_EVERY, Values, checked_shape, image_patches

# GGUF's name, where that is not model_type without its underscores.
_NAMES = {
    **dict.fromkeys(("mistral", "mixtral"), "llama"),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3"), "deepseek2"),
    "cohere": "command-r",
    "ministral3": "mistral3",
    "nemotron_h": "nemotron_h",
    "nomic_bert": "nomic-bert",
}
_ENCODERS = {"bert", "nomic-bert", "roberta", "xlmroberta", "distilbert", "mpnet", "modernbert"}
_UNGATED = (_ENCODERS - {"nomic-bert"}) | {"gpt2", "gptj", "gptneox", "gptbigcode", "opt", "bloom", "phi", "starcoder2"}
_TIED_UNLESS_SAID = _ENCODERS | {"gpt2", "gemma", "gemma2", "gemma3", "gemma3n", "command-r", "cohere2", "bloom"}
# What Gemma 3's files leave to the defaults of the transformers library.
_GEMMA3 = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "vocab_size": 262208,
    "max_position_embeddings": 131072,
}
_FULL, _WINDOW = "full_attention", "sliding_attention"


def _layer_kinds(text: Values, name: str, layers: int) -> list[str]:
    """Full attention, a window, or anything else for a recurrent layer."""
    if kinds := text.items("layer_types") or text.items("layers_block_type"):
        spelt = {"attention": _FULL, "hybrid": _FULL, "chunked_attention": _WINDOW}
        return [spelt.get(str(kinds[at % len(kinds)]), str(kinds[at % len(kinds)])) for at in range(layers)]
    if isinstance(pattern := text.get("hybrid_override_pattern"), str):
        return [_FULL if mark == "*" else "other" for mark in pattern[:layers]]
    if interval := text.number("full_attention_interval", "attn_layer_period"):
        return ["other" if (at + 1) % interval else _FULL for at in range(layers)]
    if text.get("use_sliding_window") is False or text.get("max_window_layers"):
        return [_FULL] * layers
    every = None if isinstance(text.get("sliding_window_pattern"), str) else text.number("sliding_window_pattern")
    every = every or FULL_EVERY.get(name, layers + 1)
    return [_WINDOW if (at + 1) % every else _FULL for at in range(layers)]


def _state_numbers(text: Values, width: int) -> int:
    linear = text.number("linear_num_value_heads") * text.number("linear_value_head_dim")
    inner = linear or text.number("mamba_num_heads") * text.number("mamba_head_dim")
    inner = inner or width * (text.number("mamba_expand", "expand") or 1)
    state = text.number("linear_key_head_dim", "mamba_d_state", "ssm_state_size", "state_size")
    return inner * (state + 2 * text.number("linear_conv_kernel_dim", "mamba_d_conv", "conv_kernel", "conv_L_cache"))


def _bits(quantization: Values) -> float:
    """Of a weight in a layer, with its share of the scales."""
    groups = Values(quantization.get("config_groups")).data.values()
    stated = [Values(Values(group).get("weights")).number("num_bits") for group in groups]
    bits = max(stated, default=0) or quantization.number("bits", "w_bit")
    method = f"{quantization.get('quant_method')} {quantization.get('quant_algo')}".lower()
    if not bits and ("fp4" in method or quantization.get("load_in_4bit")):
        bits = 4
    if not bits and ("fp8" in method or quantization.get("load_in_8bit")):
        bits = 8
    return min(bits + 0.5, 16) if bits else 16


def shape_of_config(config: Mapping[str, Any], tensors: Sequence[Tensor] = (), stored_bytes: int = 0) -> ModelShape:
    """The weights are those of `tensors`, else `stored_bytes`, else what the configuration comes to."""
    top = Values(config)
    nested = (Values(config.get(it)).data for it in ("text_config", "llm_config", "language_config"))
    merged = {**config, **next(filter(None, nested), {})}
    kind = str(config.get("model_type") or merged.get("model_type") or "unknown").removesuffix("_text")
    name = _NAMES.get(kind, kind.replace("_", ""))
    text, vision = Values({**(_GEMMA3 if name == "gemma3" else {}), **merged}), Values(config.get("vision_config"))
    layers = text.layers("num_hidden_layers", "n_layer", "n_layers", "num_layers")
    width = text.required("hidden_size", "n_embd", "d_model", "dim")
    heads = text.number("num_attention_heads", "n_head", "n_heads", "num_heads")
    kv_heads = text.number("num_key_value_heads", "n_kv_heads", "multi_query_group_num", "num_kv_heads")
    kv_heads = kv_heads or (1 if text.get("multi_query") else heads)
    key = value = text.number("head_dim", "kv_channels") or (heads and width // heads)
    cached, attention = (kv_heads, key, value), 2 * width * (heads + kv_heads) * key
    if rank := text.number("kv_lora_rank"):
        rope, queries = text.number("qk_rope_head_dim"), text.number("q_lora_rank")
        key, value = text.number("qk_nope_head_dim") + rope, text.number("v_head_dim")
        cached = (1, rank + rope, rank)
        attention = (queries * (width + heads * key) or width * heads * key) + width * (rank + rope)
        attention += heads * (rank * (key - rope + value) + value * width)
    kinds = _layer_kinds(text, name, layers) if heads else ["other"] * layers
    window = text.number("sliding_window", "attention_chunk_size")
    with_cache = kinds[: max(layers - text.number("num_kv_shared_layers"), 0)]

    dense = text.number("intermediate_size_mlp", "intermediate_size", "n_inner", "ffn_dim", "hidden_dim") or 4 * width
    experts = text.number("num_local_experts", "n_routed_experts", "num_experts")
    expert_width = experts and (text.number("moe_intermediate_size", "intermediate_size") or dense)
    sparse_layers = experts and max(layers - text.number("first_k_dense_replace"), 0)
    sparse_layers //= text.number("interleave_moe_layer_step", "decoder_sparse_step", "expert_layer_period") or 1
    shared = text.number("shared_expert_intermediate_size", "shared_intermediate_size")
    shared = shared or (text.number("n_shared_experts") or name == "llama4") * expert_width
    inner = (layers - sparse_layers) * dense + sparse_layers * (experts * expert_width + shared)
    feed_forward = width * inner * (2 if name in _UNGATED else 3)

    vocabulary = text.number("vocab_size", "padded_vocab_size")
    trained = text.number("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
    tied = name in _TIED_UNLESS_SAID if text.get("tie_word_embeddings") is None else text.get("tie_word_embeddings")
    image_width = vision.number("embed_dim", "hidden_size")
    bits = _bits(Values(top.get("quantization_config") or text.get("quantization_config")))
    # MXFP4 is used for experts only, and no method touches the tables, the routers or the vision encoder.
    attention_bits = 16 if Values(top.get("quantization_config")).get("quant_method") == "mxfp4" else bits
    in_half = width * (vocabulary * (1 if tied else 2) + (trained if name in _UNGATED else 0) + sparse_layers * experts)
    in_half += layers * (28 * width if name in _UNGATED else 12 * width)  # norms and biases
    in_half += 16 * image_width**2 * vision.number("num_hidden_layers", "depth")
    computed = math.ceil((layers * attention * attention_bits + feed_forward * bits) / 8) + 2 * in_half
    return checked_shape(
        ((*cached, window if it == _WINDOW else 0) for it in with_cache if it in (_FULL, _WINDOW)),
        architecture=name,
        format="safetensors",
        layers=layers,
        width=width,
        weight_bytes=sum(it.size for it in tensors) or stored_bytes or computed,
        input_bytes=2 * width * vocabulary,
        tied=not any("lm_head." in it.name or "embed_out." in it.name for it in tensors) if tensors else bool(tied),
        heads=heads,
        key_length=key,
        value_length=value,
        latent=bool(rank),
        state_bytes=4 * _state_numbers(text, width) * sum(it not in (_FULL, _WINDOW) for it in kinds),
        feed_forward=dense if sparse_layers < layers else 0,
        experts_used=text.number("num_experts_per_tok", "experts_per_token", "top_k_experts"),
        expert_width=expert_width,
        vocabulary=vocabulary,
        trained_context=max(trained, _stretched(Values(text.get("rope_scaling") or text.get("rope_parameters")))),
        embedding=name in _ENCODERS,
        image_width=image_width,
        image_patches=image_patches(vision, image_width),
    )


def _stretched(rope: Values) -> int:
    factor = rope.get("factor")
    if "yarn" not in (rope.get("rope_type"), rope.get("type")) or not isinstance(factor, (int, float)):
        return 0
    return int(rope.number("original_max_position_embeddings") * factor) if 0 < factor < 10**4 else 0
