"""LoRA adapters on real vLLM, in its build for the CPU."""

import json
import random
import struct

import pytest

from tests.lab.gateways import behind_gateway, vllm_sku
from tests.lab.site import call

WIDTH, LAYERS, RANK = 576, 30, 32  # of SmolLM2-135M; the rank is above what vLLM takes unasked


def write_adapter(folder, strength):
    """Noise on the attention's output in the last layers."""
    dice, header, data = random.Random(0), {}, b""
    for layer in range(LAYERS - 4, LAYERS):
        for half, shape in (("A", [RANK, WIDTH]), ("B", [WIDTH, RANK])):
            numbers = struct.pack(f"<{RANK * WIDTH}f", *(dice.gauss(0, 1) * strength for _ in range(RANK * WIDTH)))
            name = f"base_model.model.model.layers.{layer}.self_attn.o_proj.lora_{half}.weight"
            header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(numbers)]}
            data += numbers
    folder.mkdir()
    head = json.dumps(header).encode()
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(head)) + head + data)
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return {"name": folder.name, "base": "tiny", "from": str(folder)}


@pytest.mark.long
def test_an_adapter_changes_the_answer_of_real_vllm_and_one_of_zeros_does_not(tmp_path):
    sku = vllm_sku("tiny", f"--max-lora-rank={RANK}")
    sku["models"] += [write_adapter(tmp_path / "noise", 1), write_adapter(tmp_path / "zeros", 0)]
    with behind_gateway(tmp_path, {"chat": (sku, 1)}) as node:
        request = {"prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}
        said = {
            it["id"]: call(node.url, "/v1/completions", {**request, "model": it["id"]})["choices"][0]["text"]
            for it in call(node.url, "/v1/models")["data"]
        }
    assert "Paris" in said["tiny"]
    assert said["zeros"] == said["tiny"] != said["noise"]
