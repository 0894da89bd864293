"""A SKU that real vLLM runs on the CPU, with a model that is made up here."""

import json
import shutil

import numpy as np

from tests.lab.models import smollm_folder
from tests.lab.peers import installed_vllm

ONE_THREAD = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
_WIDTH, _WORDS, _LAYERS = 128, 49152, 2
_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": _WIDTH,
    "intermediate_size": _WIDTH,
    "num_hidden_layers": _LAYERS,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "vocab_size": _WORDS,
    "tie_word_embeddings": False,
    "torch_dtype": "float32",
}


def tiny_folder(folder):
    """A llama of two layers and two heads, so that two cards or two nodes can share it. It has SmolLM2's words."""
    folder.mkdir(parents=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smollm_folder() / name, folder)
    (folder / "config.json").write_text(json.dumps(_CONFIG))
    shapes = {"model.embed_tokens": (_WORDS, _WIDTH), "lm_head": (_WORDS, _WIDTH), "model.norm": (_WIDTH,)}
    for layer in (f"model.layers.{at}" for at in range(_LAYERS)):
        shapes.update({f"{layer}.self_attn.{it}_proj": (_WIDTH, _WIDTH) for it in "qkvo"})
        shapes.update({f"{layer}.mlp.{it}_proj": (_WIDTH, _WIDTH) for it in ("gate", "up", "down")})
        shapes.update({f"{layer}.{it}_layernorm": (_WIDTH,) for it in ("input", "post_attention")})
    chance, header, data = np.random.default_rng(0), {}, bytearray()
    for name, shape in shapes.items():
        start = len(data)
        data += chance.normal(0, 0.5, shape).astype("<f4").tobytes()
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode().ljust(8192)
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return folder


def tiny_vllm_sku(folder):
    return {
        "engine": "vllm",
        "executable": str(installed_vllm()),
        "models": [{"name": "tiny", "from": str(tiny_folder(folder))}],
        "context": 256,
        "parallel": 2,
        # With --enforce-eager, this build's pipeline stages die at their first request.
        "args": ["--dtype", "float32", "--compilation-config", '{"mode":2,"backend":"eager"}'],
        "env": ONE_THREAD,
        "require_gpu": False,
    }
