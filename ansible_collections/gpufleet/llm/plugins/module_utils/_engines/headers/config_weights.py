"""The matrices that a config.json comes to, for a model whose weight files cannot be read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from .config_layers import EXPERT_KEYS, Attention, Block
from .quantization import Quantization
from .values import Values

ENCODERS = {"bert", "nomic-bert", "roberta", "xlmroberta", "distilbert", "mpnet", "modernbert"}
_WITH_POSITIONS = (ENCODERS - {"nomic-bert"}) | {"gpt2", "gptj", "gptneox", "gptbigcode", "opt", "bloom", "phi"}
_UNGATED = _WITH_POSITIONS | {"starcoder2", "falcon", "nemotron", "nemotron_h", "arcee", "apertus", "jais2"}
_GATED_QUERIES = {"qwen3next", "qwen35", "qwen35moe", "afmoe"}
Matrices = Iterator[tuple[str, int]]  # a name within the layer, as `Quantization` knows it, and how many numbers


def _attention(it: Attention, keys: Values, name: str, width: int) -> Matrices:
    queries, results, low = it.heads * it.key, it.heads * it.value, keys.number("q_lora_rank")
    gated = keys.get("attn_output_gate") or keys.get("mla_use_output_gate") or name in _GATED_QUERIES
    yield "o_proj", results * width
    yield "q_proj", width * ((0 if low else queries) + (results if gated else 0))
    yield from (("q_a_proj", width * low), ("q_b_proj", low * queries))
    yield "indexer.wq_b", it.indexer * (width + low * keys.number("index_n_heads"))
    if it.rank:
        yield "kv_a_proj_with_mqa", width * (it.rank + it.rope)
        yield "kv_b_proj", it.rank * it.heads * (it.key - it.rope + it.value)
    else:
        yield "k_proj", width * it.kv_heads * it.key
        yield "v_proj", 0 if keys.get("attention_k_eq_v") and not it.window else width * it.kv_heads * it.value


def recurrent_part(keys: Values, width: int) -> tuple[dict[str, int], int]:
    """A recurrent layer's matrices, and the numbers of its state. No state means a kind that is not known."""
    delta = keys.part("linear_attn_config")
    kernel = keys.number("linear_conv_kernel_dim", "mamba_d_conv", "conv_kernel", "conv_L_cache")
    kernel = kernel or delta.number("short_conv_kernel_size")
    if heads := keys.number("linear_num_value_heads"):  # Gated DeltaNet
        inner, length = heads * keys.number("linear_value_head_dim"), keys.number("linear_key_head_dim")
        wide = 2 * ((keys.number("linear_num_key_heads") or heads) * length + inner + heads)
        return {"linear_attn.in_proj": width * wide, "linear_attn.out_proj": inner * width}, inner * (
            length + 2 * kernel
        )
    if heads := keys.number("linear_num_heads") or delta.number("num_heads"):  # Kimi's delta attention
        length = keys.number("linear_head_dim") or delta.number("head_dim")
        inner = heads * length
        gates = 2 * length * (width + inner) + (width * inner if delta.get("use_full_rank_gate") else 0)
        matrices = {f"self_attn.{it}_proj": width * inner for it in "qkvo"}
        return {**matrices, "self_attn.g_proj": gates}, inner * (length + 2 * kernel)
    if state := keys.number("mamba_d_state", "ssm_state_size", "state_size"):
        heads = keys.number("mamba_num_heads", "mamba_n_heads", "num_heads")
        inner = keys.number("mamba_d_ssm") or heads * keys.number("mamba_head_dim", "mamba_d_head")
        inner = inner or (keys.number("intermediate_size") if keys.get("state_size") else 0)  # with no other layers
        inner = inner or width * (keys.number("mamba_expand", "expand") or 1)
        groups = keys.number("mamba_n_groups", "n_groups") or 1
        # Mamba 2 takes its steps and gates from the input, and Mamba 1 from the inner values.
        steps = width * (2 * groups * state + heads) if heads else inner * (width // 8 + 3 * state)
        matrices = {"mamba.in_proj": 2 * width * inner + steps, "mamba.out_proj": inner * width}
        return matrices, inner * (state + 2 * kernel)
    return {"conv.in_proj": 3 * width**2, "conv.out_proj": width**2}, width * 2 * kernel


def _feed_forward(prefix: str, name: str, numbers: int) -> Matrices:
    for matrix in ("up", "down") if name in _UNGATED else ("gate", "up", "down"):
        yield f"{prefix}.{matrix}_proj", numbers


def expert_width(keys: Values) -> int:
    return keys.number("moe_intermediate_size", "expert_ffn_hidden_size", "intermediate_size", "ffn_hidden_size")


def _experts(keys: Values, name: str, width: int) -> Matrices:
    latent, inner = keys.number("moe_latent_size", "routed_expert_hidden_size"), expert_width(keys)
    shared = keys.number("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")
    shared = shared or keys.number("shared_intermediate_size", "share_expert_dim")
    count = keys.number("n_shared_experts", "num_shared_experts", "moe_num_shared_experts") or name == "llama4"
    prefix = "experts.0" if name == "gemma4" else "mlp.experts.0"
    yield from _feed_forward(prefix, name, keys.number(*EXPERT_KEYS) * inner * (latent or width))
    yield from _feed_forward("mlp.shared_experts", name, width * (shared or count * inner))
    yield from ((f"mlp.fc{it}_latent_proj", width * latent) for it in (1, 2))


def _matrices(block: Block, name: str, width: int) -> Matrices:
    if block.attention:
        yield from ((f"self_attn.{it}", size) for it, size in _attention(block.attention, block.keys, name, width))
    if block.recurrent:
        yield from recurrent_part(block.keys, width)[0].items()
    if block.sparse:
        yield from _experts(block.keys, name, width)
    yield from _feed_forward("mlp", name, width * block.dense)


def layer_bytes(blocks: Sequence[Block], name: str, width: int, quantization: Quantization) -> int:
    bits = 0.0
    for at, block in enumerate(blocks):
        bits += sum(size * quantization.bits(at, it) for it, size in _matrices(block, name, width) if size)
        # No method touches norms, biases, routers, or a layer's own table of embeddings.
        own = block.keys.number("hidden_size_per_layer_input")
        rest = (28 if name in _UNGATED else 12) + 3 * own + (block.keys.number(*EXPERT_KEYS) if block.sparse else 0)
        bits += 16 * (width * rest + own * block.keys.number("vocab_size_per_layer_input"))
    return math.ceil(bits / 8)


def table_bytes(name: str, width: int, vocabulary: int, positions: int, output_bits: float) -> int:
    """`output_bits` is zero where the table of embeddings is the output layer too."""
    return math.ceil(width * (vocabulary * (2 + output_bits / 8) + (2 * positions if name in _WITH_POSITIONS else 0)))
