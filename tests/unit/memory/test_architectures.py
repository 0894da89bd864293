"""Hybrid, per-layer and separately quantised models, from their configuration alone.

The figures are of the models that transformers builds (tests/bench/dimensions.py), unless a comment says otherwise.
"""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.filter.estimate_memory import estimate_memory
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.headers.huggingface_config import shape_of_config
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.headers.quantization import Quantization
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.headers.values import Values
from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from tests.lab.dimensions import estimated

from .configs import DEEPSEEK_V3, LLAMA_8B, config
from .test_headers import ANYTHING


def every(nth, layers, other):
    return ["full_attention" if (at + 1) % nth == 0 else other for at in range(layers)]


def of_layers(layers, *modules):
    return [f"model.language_model.layers.{at}.{it}" for at in range(layers) for it in modules]


def with_scheme(base, **scheme):
    return base | {"quantization_config": scheme}


VISION = {"vision_config": {"hidden_size": 1152, "num_hidden_layers": 27}}
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
QWEN35 = config("qwen3_5", 64, 5120, 24, 4, 17408, 248320, 262144, head_dim=256, **VISION) | {
    "layer_types": every(4, 64, "linear_attention"),
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
}
MIXED = {
    **{it: {"quant_algo": "FP8"} for it in of_layers(64, "linear_attn.in_proj_qkv", "linear_attn.out_proj")},
    **{it: {"quant_algo": "FP8"} for it in of_layers(64, *(f"self_attn.{it}_proj" for it in "qkvo"))},
    **{it: {"quant_algo": "W4A16_NVFP4"} for it in of_layers(64, "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")},
    "lm_head": {"quant_algo": "W4A16_NVFP4"},
}
GEMMA4 = config("gemma4", 60, 5376, 32, 16, 21504, 262144, 262144, head_dim=256, sliding_window=1024, **VISION) | {
    "layer_types": every(6, 60, "sliding_attention"),
    "global_head_dim": 512,
    "num_global_key_value_heads": 4,
    "attention_k_eq_v": True,
}
SMALL_GEMMA4 = config("gemma4", 30, 2304, 8, 4, 9216, 262144, 131072, head_dim=256, sliding_window=512) | {
    "layer_types": every(6, 30, "sliding_attention"),
    "per_layer_config": {f"{at:02}": {"head_dim": 512} for at in range(5, 30, 6)},
    "hidden_size_per_layer_input": 256,
    "vocab_size_per_layer_input": 262144,
}
MAMBA = {"mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128, "conv_kernel": 4, "head_dim": 128}
NEMOTRON_NANO = config("nemotron_h", 52, 2688, 32, 2, 1856, 131072, 262144, mamba_num_heads=64, **MAMBA) | {
    "hybrid_override_pattern": "MEMEM*E" * 5 + "MEMEMEM*EMEMEMEME",
    "n_routed_experts": 128,
    "num_experts_per_tok": 6,
    "moe_shared_expert_intermediate_size": 3712,
}
NEMOTRON_ULTRA = config("nemotron_h", None, 8192, 64, 2, 5120, 131072, 262144, mamba_num_heads=256, **MAMBA) | {
    "layers_block_type": (["mamba", "moe"] * 4 + ["attention"]) * 12,
    "n_routed_experts": 512,
    "num_experts_per_tok": 22,
    "moe_latent_size": 2048,
    "moe_shared_expert_intermediate_size": 10240,
}
MIMO = config("mimo_v2_flash", 48, 4096, 64, 4, 16384, 152576, 262144, head_dim=192, v_head_dim=128) | {
    "sliding_window": 128,
    "swa_num_key_value_heads": 8,
    "hybrid_layer_pattern": [0] * 9 + [1] * 39,
    "moe_layer_freq": [0] + [1] * 47,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
}
INDEXER = {"index_head_dim": 128, "index_n_heads": 64}
GLM5 = (
    DEEPSEEK_V3
    | config("glm_moe_dsa", 78, 6144, 64, 64, 12288, 154880, 1048576, q_lora_rank=2048)
    | {
        **INDEXER,
        "index_n_heads": 32,
        "qk_nope_head_dim": 192,
        "v_head_dim": 256,
        "indexer_types": ["full"] * 21 + ["shared"] * 57,
        "layer_types": ["deepseek_sparse_attention"] * 78,
    }
)
KIMI = (
    DEEPSEEK_V3
    | config("kimi_k25", 61, 7168, 64, 64, 18432, 163840, 262144, n_routed_experts=384)
    | {
        "first_k_dense_replace": 1,
        "vision_config": {"vt_hidden_size": 1152, "vt_num_hidden_layers": 27},
        "quantization_config": {
            "quant_method": "compressed-tensors",
            "config_groups": {
                "0": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 32, "symmetric": True}}
            },
            "ignore": ["re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"],
        },
    }
)
KIMI_LINEAR = (
    DEEPSEEK_V3
    | config("kimi_linear", 27, 2304, 32, 32, 9216, 163840, 1048576, q_lora_rank=None)
    | {
        "linear_attn_config": {"full_attn_layers": [4, 8, 12, 16, 20, 24], "num_heads": 32, "head_dim": 128},
        "moe_intermediate_size": 1024,
        "first_k_dense_replace": 1,
    }
)
JAMBA = config("jamba", 32, 4096, 32, 8, 14336, 65536, 262144, mamba_d_state=16, mamba_expand=2, num_experts=16) | {
    "attn_layer_period": 8,
    "expert_layer_period": 2,
}
FALCON_H1 = config("falcon_h1", 32, 4096, 32, 8, 14336, 128000, 8192, mamba_d_state=256, mamba_n_heads=128) | {
    "mamba_d_ssm": 1024
}
PRUNED = config("nemotron-nas", 80, 8192, 64, None, None, 128256, 131072) | {
    "block_configs": [
        {"attention": {"n_heads_in_group": 8} if at < 49 else {"no_op": True}, "ffn": {"ffn_mult": mult}}
        for at, mult in enumerate([5.25] * 49 + [2.625] * 6 + [3.28125] + [1.3125] * 10 + [1] * 8 + [0.5] * 6)
    ]
}
MANY_SCHEMES = {str(it): {"bits": 4, "group_size": it} for it in range(8, 80)}
MANY_CHOICES = [f"re:{'(|)' * 8}{'()' * it}$" for it in range(60)]
CASES = {
    "Qwen3.5 27B": (QWEN35, 54.71, 64),
    "Qwen3.6 27B, FP8 and NVFP4": (
        with_scheme(QWEN35, quant_algo="MIXED_PRECISION", quantized_layers=MIXED),
        21.07,
        64,
    ),
    "Gemma 4 31B, NVFP4": (with_scheme(GEMMA4, quant_algo="NVFP4", ignore=of_layers(60, "self_attn*")), 32.63, 80),
    "Gemma 4, a table for each layer": (SMALL_GEMMA4, 10.15, 40),
    "Nemotron 3 Nano": (NEMOTRON_NANO, 63.16, 6),
    "Nemotron 3 Ultra": (NEMOTRON_ULTRA, 1098.62, 12),
    "MiMo V2 Flash, FP8": (with_scheme(MIMO, **FP8), 310.08, 22.5),
    "DeepSeek V3.2, FP8": (with_scheme(DEEPSEEK_V3 | INDEXER, **FP8), 673.84, 76.49),
    "GLM 5.2": (GLM5, 1486.75, 90.46),
    "Kimi K2.5, four bits": (KIMI, 595.15, 68.62),
    "Kimi Linear": (KIMI_LINEAR, 98.27, 6.75),
    "Jamba": (JAMBA, 103.14, 16),
    "Falcon H1": (FALCON_H1, 17.03, 128),
    "Nemotron Super 49B": (PRUNED, 99.73, 196),  # its published 49.87 billion weights, and 49 layers of attention
}


@pytest.mark.parametrize(("model", "weights_gb", "kv_kib"), CASES.values(), ids=CASES)
def test_the_weights_and_the_cache_are_those_of_the_built_model(model, weights_gb, kv_kib):
    assert estimated({"config.json": model}) == {
        "weights_gb": pytest.approx(weights_gb, rel=0.015),
        "kv_kib_per_token": pytest.approx(kv_kib, abs=0.04),
        "warnings": [],
    }


def test_modelopts_own_file_counts_where_the_configuration_says_nothing():
    beside = {"hf_quant_config.json": {"quantization": {"quant_algo": "NVFP4"}}}
    assert estimated({"config.json": LLAMA_8B, **beside})["weights_gb"] == pytest.approx(6.03, abs=0.02)
    assert estimated({"config.json": LLAMA_8B, "hf_quant_config.json": {"quant_algo": "NVFP4"}})["weights_gb"] < 6.1
    fp8 = {"config.json": with_scheme(LLAMA_8B, **FP8)}
    assert estimated(fp8 | beside) == estimated(fp8)


@pytest.mark.parametrize(
    "block", [{"ffn": {"intermediate_size": 28672}}, {"intermediate_size": 28672, "num_key_value_heads": None}]
)
def test_a_pruned_layer_may_state_its_width(block):
    pruned = {"config.json": LLAMA_8B | {"block_configs": [block] * 32}}
    assert estimated(pruned) == estimated({"config.json": LLAMA_8B | {"intermediate_size": 28672}})


def test_null_in_a_layers_entry_leaves_the_common_value_but_ends_a_window():
    unsaid = {"per_layer_config": {str(at): {"num_key_value_heads": None} for at in range(32)}}
    assert shape_of_config(LLAMA_8B | unsaid) == shape_of_config(LLAMA_8B)
    windowed = LLAMA_8B | {"sliding_window": 128}
    by_type = shape_of_config(windowed | {"layer_types": ["sliding_attention", "full_attention"] * 16})
    assert shape_of_config(windowed | {"block_configs": [{}, {"sliding_window": None}] * 16}) == by_type


def test_a_model_of_mamba_layers_alone_states_their_width():
    model = config("falcon_mamba", 64, 4096, None, None, 8192, 65024, None, state_size=16, expand=16)
    assert estimated({"config.json": model})["weights_gb"] == pytest.approx(2 * 7.27, rel=0.01)  # as published


def test_only_recurrent_layers_have_a_state():
    assert shape_of_config(NEMOTRON_NANO).state_bytes == 23 * 4 * 4096 * (128 + 8)


def test_an_indexers_cache_is_whole_on_every_card_and_of_its_own_type():
    def added(**options):
        plain, sparse = (
            estimate_memory(it, 32768, engine="vllm", **options) for it in (DEEPSEEK_V3, DEEPSEEK_V3 | INDEXER)
        )
        return sparse["kv_cache_mib"] - plain["kv_cache_mib"]

    assert added() == added(cards=8, cache_type="fp8") == 252  # 61 layers of 132 bytes


@pytest.mark.parametrize(
    ("name", "left_out", "quantised"),
    [
        ("gate", [], ["mlp.gate_proj"]),
        ("model.layers.1", ["mlp.up_proj", "self_attn.q_proj"], []),
        ("model.layers.11.self_attn*", [], ["self_attn.q_proj"]),
        ("model.layers.*.self_attn", ["self_attn.q_proj"], ["mlp.up_proj"]),
        ("backbone.layers.1.mixer.in_proj", ["mamba.in_proj"], ["mamba.out_proj"]),
        ("model.layers.1.block_sparse_moe.experts.7.w2", ["mlp.experts.0.down_proj"], ["mlp.experts.0.up_proj"]),
        ("*.mlp.shared_expert.*", ["mlp.shared_experts.up_proj"], ["mlp.experts.0.up_proj"]),
        ("re:.*mlp.shared_expert_gate$", [], ["mlp.shared_experts.gate_proj"]),
        (r"re:model\.layers\.(0|1)\.mlp\..*", ["mlp.up_proj"], ["self_attn.q_proj"]),
        (r"re:model\.layers\.\d+\.self_attn\.[qk]_proj$", ["self_attn.k_proj"], ["self_attn.v_proj"]),
        ("model.layers.1.mlp.gate_up_proj", ["mlp.gate_proj", "mlp.up_proj"], ["mlp.down_proj"]),
        ("model.layers.1.", ["mlp.up_proj"], []),
        ("llm.model.layers.1.self_attn", ["self_attn.q_proj"], ["mlp.up_proj"]),
        ("re:.*language_model.*self_attn.*", ["self_attn.q_proj"], ["mlp.up_proj"]),
        (r"re:.*model[.]layers[.]\d+[.]self_attn[.].*", ["self_attn.q_proj"], ["mlp.up_proj"]),
        ("re:.*(self_attn|visual).*", ["self_attn.q_proj"], ["mlp.up_proj"]),
        (r"re:.*\.layers\.\d+\.mlp\..*", ["mlp.up_proj"], ["self_attn.q_proj"]),
        ("*.layers.*.mlp.*", ["mlp.up_proj"], ["self_attn.q_proj"]),
        *(
            (f"{it}.layers.*.mlp", ["mlp.up_proj"], ["self_attn.q_proj"])
            for it in ("model.text_model", "model.decoder", "gpt_neox", "transformer.encoder")
        ),
        ("talker.model.layers.*", [], ["mlp.up_proj"]),
        ("vision_tower.layers.1.mlp.up_proj", [], ["mlp.up_proj"]),
    ],
)
def test_a_module_that_is_left_out_is_known_by_any_of_its_names(name, left_out, quantised):
    found = Quantization(Values({"quant_algo": "FP8", "ignore": [name]}))
    assert [found.bits(1, it) for it in left_out + quantised] == [16] * len(left_out) + [8] * len(quantised)
    assert not found.doubts


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"compress_ratios": [4] * 32, "sliding_window": 128}, "compress_ratios"),
        ({"layer_types": ["folded_attention"]}, "layer_types:folded_attention"),
        ({"per_layer_config": {"3": {"side_head_dim": 64}}}, "side_head_dim"),
        ({"block_configs": [{"ffn": {"side_dim": 64}}] * 32}, "ffn_side_dim"),
        ({"model_type": "longcat_flash"}, "num_layers"),
        ({"quantization_config": {"quantized_layers": MANY_SCHEMES}}, "quantization_config"),
        ({"local_window_size": 4096}, "local_window_size"),
        ({"word_embed_proj_dim": 512, "conv_dim": 4096, "conv_dim_out": 4096}, "word_embed_proj_dim"),
        ({"quantization_config": {"quant_algo": "FP8", "ignore": ["side.layers.*.mlp"]}}, "quantization_config"),
        ({"quantization_config": {"quant_algo": "FP8", "ignore": MANY_CHOICES}}, "quantization_config"),
        ({"audio_config": {"hidden_size": 1024}}, "audio_config"),
        ({"quantization_config": {"quant_method": "new"}}, "quantization_config"),
        ({"quantization_config": {"quant_algo": "FP8", "ignore": ["re:(a+)+b"]}}, "quantization_config"),
        ({"quantization_config": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}, "kv_cache_quant_algo"),
        ({"{{ x }}_size": 1}, "???x???_size"),
    ],
)
def test_what_is_not_understood_is_named_and_shrinks_no_cache(more, named):
    found = estimated({"config.json": LLAMA_8B | more})
    assert found["warnings"] == [f"The memory estimate does not understand {named}, so it may be wrong."]
    assert found["kv_kib_per_token"] == 128


def test_where_the_files_give_the_weights_only_the_cache_is_in_doubt():
    odd = LLAMA_8B | {"adapter_rank": 8, "side_head_dim": 64}
    assert shape_of_config(odd).doubts == ("adapter_rank", "side_head_dim")
    assert shape_of_config(odd, stored_bytes=10**9).doubts == ("side_head_dim",)


@given(st.data(), st.sampled_from([it[0] for it in CASES.values()]))
@settings(max_examples=150)
def test_any_value_in_any_part_gives_an_estimate_or_a_message(data, model):
    def damaged(value):
        if not (value and isinstance(value, (dict, list))) or data.draw(st.integers(0, 3)) == 0:
            return data.draw(ANYTHING)
        at = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        copy = value.copy()
        copy[at] = damaged(value[at])
        return copy

    name = data.draw(st.sampled_from(list(model)))
    with contextlib.suppress(GpufleetError):
        found = estimate_memory(model | {name: damaged(model[name])}, engine="vllm")
        assert found["total_mib"] > found["reserve_mib"] > 0
