"""Models to measure memory with: real ones, and blank ones with the dimensions of others."""

import hashlib
import json
import math
import os

import gguf
import numpy as np

from .models import _download, _encode, _padded, _string
from .paths import LAB, locked

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "openai-community/gpt2"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_EMBEDDING_FILES = ("modules.json", "1_Pooling/config.json")


def hub_folder(repository):
    folder = LAB / "models" / repository.split("/")[1]
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    with locked(folder.parent / "download.lock"):
        for name in _FILES + (_EMBEDDING_FILES if repository == MINILM else ()):
            if not (folder / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                _download(f"{hub}/{repository}/resolve/main/{name}", folder / name)
    return folder


def _safetensors(path):
    with path.open("rb") as file:
        start = 8 + (length := int.from_bytes(file.read(8), "little"))
        listed = json.loads(file.read(length))
    listed.pop("__metadata__", None)
    for name, it in listed.items():
        kind = {"F32": np.float32, "BF16": np.uint16}[it["dtype"]]
        data = np.memmap(path, kind, "r", start + it["data_offsets"][0], tuple(it["shape"]))
        yield name, data if kind is np.float32 else (data.astype(np.uint32) << 16).view(np.float32)


def _gpt2(config, tensors):
    sizes = {"block_count": config["n_layer"], "context_length": config["n_ctx"], "embedding_length": config["n_embd"]}
    sizes |= {"feed_forward_length": 4 * config["n_embd"], "attention.head_count": config["n_head"]}
    # Without this key Ollama counts one head's cache, while llama.cpp allocates all twelve.
    sizes["attention.head_count_kv"] = config["n_head"]
    kept = ((name, it.T if ".c_" in name else it) for name, it in tensors if not name.endswith(".attn.bias"))
    return "gpt2", {**sizes, "attention.layer_norm_epsilon": config["layer_norm_epsilon"]}, kept


def _granite(config, tensors):
    def renamed():
        for name, data in tensors:
            if name.endswith("input_linear.weight"):
                for part, half in zip(("gate", "up"), np.split(data, 2, axis=1), strict=True):
                    yield f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight", half
            elif name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves
                half = config["hidden_size"] // config["num_attention_heads"] // 2
                yield name, data.reshape(-1, 2, half, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
            else:
                yield name, data

    names = {
        "block_count": "num_hidden_layers",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
        "expert_count": "num_local_experts",
        "expert_used_count": "num_experts_per_tok",
        "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    }
    scales = {
        "attention.scale": "attention_multiplier",
        "embedding_scale": "embedding_multiplier",
        "residual_scale": "residual_multiplier",
        "logit_scale": "logits_scaling",
        "rope.freq_base": "rope_theta",
    }
    sizes = {key: config[it] for key, it in names.items()} | {key: float(config[it]) for key, it in scales.items()}
    return "granitemoe", sizes, renamed()


def converted(repository):
    """A real model that Ollama does not import, as GGUF in 16 bits."""
    folder = hub_folder(repository)
    target, config = folder.parent / f"{folder.name}.gguf", json.loads((folder / "config.json").read_text())
    with locked(folder.parent / "download.lock"):
        if target.exists():
            return target
        convert = {GPT2: _gpt2, GRANITE: _granite}[repository]
        name, sizes, tensors = convert(config, _safetensors(folder / "model.safetensors"))
        writer = gguf.GGUFWriter(target.with_suffix(".part"), name)
        for key, value in sizes.items():
            (writer.add_float32 if isinstance(value, float) else writer.add_uint32)(f"{name}.{key}", value)
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        tokens = {at: text for text, at in tokenizer["model"]["vocab"].items()}
        tokens |= {it["id"]: it["content"] for it in tokenizer["added_tokens"]}
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list([tokens.get(at, f"[PAD{at}]") for at in range(config["vocab_size"])])
        writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in tokenizer["model"]["merges"]])
        writer.add_bos_token_id(config["bos_token_id"])
        writer.add_eos_token_id(config["eos_token_id"])
        architecture = next(it for it, spelt in gguf.MODEL_ARCH_NAMES.items() if spelt == name)
        names = gguf.get_tensor_name_map(architecture, sizes["block_count"])
        for old, data in tensors:
            new = names.get_name(old, try_suffixes=(".weight", ".bias"))
            exact = data.ndim == 1 or "position" in new or "gate_inp" in new
            writer.add_tensor(new, np.ascontiguousarray(data, np.float32 if exact else np.float16))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return target.with_suffix(".part").replace(target)


def blank(path, name, *, layers, width, heads, kv_heads, head, inner, vocabulary=32000, tied=True, **more):
    """A sparse file of zeros, in Q8_0. `more` is further metadata."""
    experts, rank = more.get("expert_count"), more.get("attention.kv_lora_rank")
    sizes = {"block_count": layers, "context_length": 131072, "embedding_length": width, "feed_forward_length": inner}
    sizes |= {"attention.head_count": heads, "attention.head_count_kv": kv_heads, "rope.freq_base": 1e6}
    sizes |= {"attention.key_length": head, "attention.value_length": head, "attention.layer_norm_rms_epsilon": 1e-6}
    metadata = {"general.architecture": name, **{f"{name}.{key}": it for key, it in (sizes | more).items()}}
    metadata |= {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "deepseek-v3" if rank else "default",
        "tokenizer.ggml.tokens": [f"t{at}" for at in range(vocabulary)],
        "tokenizer.ggml.token_type": [1] * vocabulary,
        "tokenizer.ggml.scores": [0.0] * vocabulary,
        "tokenizer.ggml.merges": ["t 1"],
    }
    layer = {"attn_norm": (width,), "ffn_norm": (width,), "attn_q": (width, heads * head)}
    if rank:
        rope, value = more["rope.dimension_count"], more["attention.value_length_mla"]
        layer |= {
            "attn_kv_a_mqa": (width, rank + rope),
            "attn_kv_a_norm": (rank,),
            "attn_k_b": (head - rope, rank, heads),
        }
        layer |= {"attn_v_b": (rank, value, heads), "attn_output": (heads * value, width)}
    else:
        layer |= dict.fromkeys(("attn_k", "attn_v"), (width, kv_heads * head)) | {"attn_output": (heads * head, width)}
    if name.startswith(("qwen3", "gemma3")):
        layer |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (head,))
    if name in ("gemma2", "gemma3"):
        layer |= dict.fromkeys(("post_attention_norm", "post_ffw_norm"), (width,))
    suffix, stack = ("_exps", (experts,)) if experts else ("", ())
    layer |= {f"ffn_{it}{suffix}": (width, inner, *stack) for it in ("gate", "up")}
    layer |= {f"ffn_down{suffix}": (inner, width, *stack), **({"ffn_gate_inp": (width, experts)} if experts else {})}
    tensors = {"token_embd": (width, vocabulary), "output_norm": (width,)}
    tensors |= {} if tied else {"output": (width, vocabulary)}
    tensors |= {f"blk.{at}.{part}": shape for at in range(layers) for part, shape in layer.items()}
    header = [b"GGUF", _u(3, 4), _u(len(tensors), 8), _u(len(metadata), 8)]
    for key, value in metadata.items():
        kind, encoded = _encode(value)
        header += [_string(key), _u(kind, 4), encoded]
    offset = 0
    for part, shape in tensors.items():
        kind, size = (0, 4 * shape[0]) if len(shape) == 1 else (8, math.prod(shape) // 32 * 34)
        header += [_string(f"{part}.weight"), _u(len(shape), 4), *(_u(it, 8) for it in shape), _u(kind, 4)]
        header.append(_u(offset, 8))
        offset += size + -size % 32
    with path.open("wb") as file:
        file.truncate(file.write(_padded(b"".join(header))) + offset)
    return path


def _u(number, size):
    return number.to_bytes(size, "little")


def put_in_store(store, name, model, **parameters):
    """Link a GGUF file into an Ollama store. Ollama checks digests only as it downloads, so none is worked out."""

    def layer(kind, seed):
        digest = hashlib.sha256(f"{name} {seed}".encode()).hexdigest()
        blob = store / "blobs" / f"sha256-{digest}"
        blob.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(seed, dict):
            blob.write_text(json.dumps(seed))
        else:
            blob.symlink_to(seed)
        return {"mediaType": f"application/vnd.{kind}", "digest": f"sha256:{digest}", "size": blob.stat().st_size}

    layers = [layer("ollama.image.model", model), *([layer("ollama.image.params", parameters)] if parameters else [])]
    manifest = store / "manifests" / "registry.ollama.ai" / "library" / name / "latest"
    manifest.parent.mkdir(parents=True)
    config = layer("docker.container.image.v1+json", {"model_format": "gguf"})
    manifest.write_text(json.dumps({"schemaVersion": 2, "config": config, "layers": layers}))
