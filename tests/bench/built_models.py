"""Runs in vLLM's environment: builds each configuration on stdin with transformers, with no memory for its weights."""

import json
import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText


def built(config):
    for part in (config, config.get("text_config", {})):
        part.pop("quantization_config", None)
    config.pop("auto_map", None)
    read = AutoConfig.for_model(config.pop("model_type"), **config)
    with torch.device("meta"):
        try:
            model = AutoModelForImageTextToText.from_config(read)
        except ValueError:
            model = AutoModelForCausalLM.from_config(read)
    model.tie_weights()
    return model, getattr(read.get_text_config(), "layer_types", None)


def bytes_a_token(name, module, kinds):
    """By the projections of a layer that keeps every token. vLLM keeps an indexer's keys in FP8, with scales."""
    at = getattr(module, "layer_idx", None)
    if at is None or "vis" in name or "audio" in name or getattr(module, "is_kv_shared_layer", False):
        return 0
    if kinds and any(word in kinds[at] for word in ("sliding", "chunked", "linear", "mamba")):
        return 0
    if hasattr(module, "kv_a_proj_with_mqa"):
        return 2 * module.kv_a_proj_with_mqa.out_features
    if hasattr(module, "wk"):
        return module.wk.out_features * 33 // 32
    keys = getattr(module, "k_proj", None)
    return 2 * (keys.out_features + (getattr(module, "v_proj", None) or keys).out_features) if keys else 0


def measured(config):
    try:
        model, kinds = built(config)
    except ValueError:  # an architecture that it does not know
        return None
    return {
        "cache": sum(bytes_a_token(*it, kinds) for it in model.named_modules()),
        "tensors": {name: list(it.shape) for name, it in model.named_parameters()},
    }


if __name__ == "__main__":
    json.dump({name: measured(it) for name, it in json.load(sys.stdin).items()}, sys.stdout)
