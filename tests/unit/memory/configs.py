"""The dimensions of published models, as their config.json gives them."""


def config(kind, layers, width, heads, kv_heads, inner, vocabulary, trained, **more):
    return {
        "model_type": kind,
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": inner,
        "vocab_size": vocabulary,
        "max_position_embeddings": trained,
        **more,
    }


LLAMA_8B = config("llama", 32, 4096, 32, 8, 14336, 128256, 131072)
MISTRAL_7B = config("mistral", 32, 4096, 32, 8, 14336, 32000, 32768, sliding_window=4096)
MIXTRAL = config("mixtral", 32, 4096, 32, 8, 14336, 32000, 32768, num_local_experts=8, num_experts_per_tok=2)
QWEN_7B = config("qwen2", 28, 3584, 28, 4, 18944, 152064, 32768, sliding_window=4096, use_sliding_window=False)
DEEPSEEK_V3 = config("deepseek_v3", 61, 7168, 128, 128, 18432, 129280, 163840) | {
    "kv_lora_rank": 512,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 3,
}
GEMMA3_4B = {
    "model_type": "gemma3",
    "text_config": {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024},
    "vision_config": {"hidden_size": 1152, "image_size": 896, "patch_size": 14, "num_hidden_layers": 27},
}
QWEN3_NEXT = config("qwen3_next", 48, 2048, 16, 2, 5120, 151936, 262144, head_dim=256, full_attention_interval=4) | {
    "linear_num_value_heads": 32,
    "linear_value_head_dim": 128,
    "linear_key_head_dim": 128,
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "moe_intermediate_size": 512,
}
