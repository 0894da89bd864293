"""What each layer of a model is made of, by its config.json. Every family has its own way to say so."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .values import FULL_EVERY, Values

_FULL, _WINDOW, _RECURRENT, _BOTH, _MLP, _MOE = "full", "window", "recurrent", "both", "mlp", "moe"
_SPELLINGS = {
    _FULL: ("full_attention", "attention", "deepseek_sparse_attention", "indexed_attention", "*", "G"),
    _WINDOW: ("sliding_attention", "chunked_attention", "L"),
    _RECURRENT: ("linear_attention", "mamba", "conv", "recurrent", "M"),
    _BOTH: ("hybrid",),
    _MLP: ("mlp", "-"),
    _MOE: ("moe", "E"),
}
_KINDS = {word: kind for kind, words in _SPELLINGS.items() for word in words}
_ONLY_RECURRENT = ("mamba", "mamba2", "falconmamba")
_DENSE_KEYS = ("intermediate_size_mlp", "dense_intermediate_size", "intermediate_size", "block_ff_dim", "n_inner")
_WINDOW_KEYS = ("sliding_window", "attention_chunk_size", "sliding_window_size")
EXPERT_KEYS = ("num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts")


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    key: int
    value: int
    window: int
    rank: int  # of a latent cache
    rope: int  # the part of a key that a latent cache keeps whole
    indexer: int  # the length of the keys that sparse attention picks tokens by

    @property
    def cached(self) -> tuple[int, int, int, int]:
        if self.rank:
            return 1, self.rank + self.rope, self.rank, self.window
        return self.kv_heads, self.key, self.value, self.window


@dataclass(frozen=True)
class Block:
    keys: Values  # the configuration as this layer has it
    attention: Attention | None
    borrows_cache: bool
    recurrent: bool
    dense: int  # the width of its feed-forward layer
    sparse: bool  # it has experts


def _words(text: Values) -> list[str]:
    """A word for each layer, or for each of a repeated few."""
    patterns = (text.get(name) for name in ("hybrid_override_pattern", "sliding_window_pattern"))
    pattern = next((it for it in patterns if isinstance(it, str)), "")
    listed, blocks = text.items("layer_types"), text.items("layers_block_type")
    return [str(it) for it in listed or blocks] or list(pattern[:4096])


def unknown_kinds(text: Values) -> list[str]:
    return sorted({f"layer_types:{word}" for word in _words(text) if word not in _KINDS})


def _cycled(values: Sequence[Any], layers: int) -> list[Any]:
    return [values[at % len(values)] for at in range(layers)]


def _kinds(text: Values, name: str, layers: int) -> list[str]:
    """What is unknown counts as full attention, which needs the most."""
    attending = text.items("attn_layer_indices") + text.items("full_attn_idxs")
    from_one = text.part("linear_attn_config").items("full_attn_layers")
    interval = text.number("full_attention_interval", "attn_layer_period")
    if words := _words(text):
        return [_KINDS.get(word, _FULL) for word in _cycled(words, layers)]
    if name in (*_ONLY_RECURRENT, "falconh1"):
        return [_BOTH if name == "falconh1" else _RECURRENT] * layers
    if marks := text.items("hybrid_layer_pattern"):
        return [_WINDOW if mark else _FULL for mark in _cycled(marks, layers)]
    if marks := text.items("attn_type_list"):
        return [_FULL if mark else _RECURRENT for mark in _cycled(marks, layers)]
    if attending or from_one:
        return [_FULL if at in attending or at + 1 in from_one else _RECURRENT for at in range(layers)]
    if interval:
        return [_RECURRENT if (at + 1) % interval else _FULL for at in range(layers)]
    # A compressed cache is kept beside the window.
    if text.get("use_sliding_window") is False or text.get("max_window_layers") or "compress_ratios" in text.data:
        return [_FULL] * layers
    every = text.number("sliding_window_pattern") or FULL_EVERY.get(name, layers + 1)
    return [_WINDOW if (at + 1) % every else _FULL for at in range(layers)]


def _flat(block: Any) -> dict[str, Any]:
    """{ffn: {no_op: true}} becomes ffn_no_op."""
    data = Values(block).data
    return {**data, **{f"{part}_{name}": it for part in data for name, it in Values(data[part]).data.items()}}


def _by_layer(text: Values, layers: int) -> Iterator[Values]:
    """Each layer's own values over the common ones: from lists with one for each layer, and from its own entries."""
    listed = {
        name.removesuffix("_per_layer"): values
        for name, values in text.data.items()
        if isinstance(name, str) and isinstance(values, (list, tuple)) and len(values) >= layers
    }
    numbered = {str(at).lstrip("0") or "0": it for at, it in Values(text.get("per_layer_config")).data.items()}
    searched = text.items("block_configs") if "block_configs" in listed else [{}] * layers  # NVIDIA's pruned models
    for at in range(layers):
        own = {name: it[at] for name, it in listed.items()}
        entries = (*_flat(searched[at]).items(), *Values(numbered.get(str(at))).data.items())
        # In an entry, null leaves the common value, but a window of null is no window.
        yield text.with_own(own | {name: it for name, it in entries if it is not None or name in _WINDOW_KEYS})


def _attention(keys: Values, width: int, *, windowed: bool) -> Attention | None:
    def number(*names: str) -> int:
        return keys.number(*(f"swa_{it}" for it in names[:1] if windowed), *names)

    heads = number("num_attention_heads", "n_head", "n_heads", "num_heads")
    if not heads or keys.get("attention_no_op") or keys.get("attention_replace_with_linear"):
        return None
    kv_heads = number("num_key_value_heads", "n_kv_heads", "multi_query_group_num", "num_kv_heads")
    kv_heads = kv_heads or (
        1 if keys.get("multi_query") else max(heads // (keys.number("attention_n_heads_in_group") or 1), 1)
    )
    key = number("head_dim", "attention_head_dim", "kv_channels") or width // heads
    if not windowed:
        key = keys.number("global_head_dim") or key
        fewer = keys.number("num_global_key_value_heads")
        kv_heads = fewer if fewer and keys.get("attention_k_eq_v") is not False else kv_heads
    rank, rope = keys.number("kv_lora_rank"), keys.number("qk_rope_head_dim")
    key = keys.number("qk_nope_head_dim") + rope if rank else key
    window = keys.number(*_WINDOW_KEYS) if windowed else 0
    indexer = keys.number("index_head_dim") if keys.get("indexer_types") != "shared" else 0
    return Attention(heads, kv_heads, key, number("v_head_dim") or key, window, rank, rope, indexer)


def _two_thirds(inner: float, multiple: int) -> int:
    """A gated layer with as many weights as an ungated one of this width."""
    return -(-int(2 * inner / 3) // multiple) * multiple


def _dense(keys: Values, width: int) -> int:
    if keys.get("ffn_no_op"):
        return 0
    if keys.get("ffn_ffn_mult"):
        return _two_thirds(keys.factor("ffn_ffn_mult") * width, 256)
    inner = keys.number("ffn_intermediate_size", *_DENSE_KEYS, "ffn_dim", "ffn_hidden_size", "hidden_dim") or 4 * width
    if keys.get("block_auto_adjust_ff_dim"):
        return _two_thirds(inner * keys.factor("block_ffn_dim_multiplier"), keys.number("block_multiple_of") or 1)
    return inner


def _has_experts(text: Values, keys: Values, at: int) -> bool:
    first = keys.number("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index")
    step = keys.number("interleave_moe_layer_step", "decoder_sparse_step", "expert_layer_period", "moe_layer_interval")
    every, kind = keys.number("moe_layer_freq"), keys.get("mlp_layer_types")
    if not keys.number(*EXPERT_KEYS) or keys.get("enable_moe_block") is False or at in text.items("mlp_only_layers"):
        return False
    if kind or text.items("moe_layer_freq"):
        return kind != "dense" if kind else bool(every)
    return at >= first and (at + 1) % (step or every or 1) == 0


def layer_count(text: Values) -> int:
    names, listed = ("num_hidden_layers", "n_layer", "n_layers", "num_layers"), text.items("layers_block_type")
    return len(listed) if listed and not text.number(*names) else text.layers(*names)


def blocks_of(text: Values, name: str, layers: int, width: int) -> list[Block]:
    kinds = _kinds(text, name, layers)
    one_part_each = name in _ONLY_RECURRENT or _MLP in kinds or _MOE in kinds
    blocks = []
    for at, (kind, keys) in enumerate(zip(kinds, _by_layer(text, layers))):
        attention = _attention(keys, width, windowed=kind == _WINDOW) if kind in (_FULL, _WINDOW, _BOTH) else None
        borrows = at >= layers - text.number("num_kv_shared_layers")
        dense = _dense(keys, width) * (2 if borrows and keys.get("use_double_wide_mlp") else 1)
        sparse = _has_experts(text, keys, at)
        if one_part_each:
            dense, sparse = dense if kind == _MLP else 0, kind == _MOE
        elif sparse and name != "gemma4":  # whose experts are beside the dense layer
            dense = 0
        blocks.append(Block(keys, attention, borrows, kind in (_RECURRENT, _BOTH), dense, sparse))
    return blocks
