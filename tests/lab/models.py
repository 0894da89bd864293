"""Models for real Ollama: a tiny one that is made up here, and a small real one."""

from __future__ import annotations

import math
import os
import random
import shutil
import struct
import urllib.request
from pathlib import Path

from .paths import LAB, LabError, locked

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SMOLLM_FILES = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)

WIDTH = 64  # also the length of an embedding
ANSWER_WORDS = 4
_HIDDEN = 128
_ALIGNMENT = 32
_NORMAL, _UNKNOWN, _CONTROL, _BYTE = 1, 2, 3, 6  # token types
_SCALARS = {int: (4, "<I"), float: (6, "<f"), bool: (7, "<?")}  # GGUF's type number, and the layout
_INT32, _STRING, _ARRAY = 5, 8, 9

Tensor = tuple[tuple[int, ...], list[float]]


def tiny_gguf(path: str | Path, seed: int = 0, embedding: bool = False, endless: bool = False) -> Path:
    """Write a one-layer llama of 316 kB. It answers anything with four nonsense words; each seed is another file.

    An `endless` one goes on until it is stopped.
    """
    metadata, tensors = _tiny(seed, endless)
    if embedding:
        metadata["llama.pooling_type"] = 1  # Ollama takes any model with this key for an embedding model
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(_gguf(metadata, tensors))
    return target


def _vocabulary() -> list[tuple[str, int, int]]:
    """(text, type, place in an answer). No merge leads to a word, so a prompt is always spelt in bytes."""
    tokens = [("<unk>", _UNKNOWN, 0), ("<s>", _CONTROL, 0), ("</s>", _CONTROL, ANSWER_WORDS + 1)]
    tokens += [(f"<0x{byte:02X}>", _BYTE, 0) for byte in range(256)]
    tokens += [("▁", _NORMAL, 0)]
    tokens += [(f"▁{first}{vowel}", _NORMAL, at) for at, first in enumerate("klmn", 1) for vowel in "aeiou"]
    return tokens


def _tiny(seed: int, endless: bool = False) -> tuple[dict[str, object], dict[str, Tensor]]:
    tokens = _vocabulary()
    metadata = {
        "general.architecture": "llama",
        "general.name": f"tiny-{seed}",
        "general.file_type": 0,
        "llama.block_count": 1,
        "llama.context_length": 32768,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": _HIDDEN,
        "llama.attention.head_count": 1,
        "llama.attention.head_count_kv": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": WIDTH,
        "llama.vocab_size": len(tokens),
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [text for text, _, _ in tokens],
        "tokenizer.ggml.scores": [0.0] * len(tokens),
        "tokenizer.ggml.token_type": [kind for _, kind, _ in tokens],
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.add_bos_token": True,
    }
    weights = _weights(random.Random(seed), [place for _, _, place in tokens], endless)
    return metadata, {f"{name}.weight": it for name, it in weights.items()}


def _weights(chance: random.Random, places: list[int], endless: bool) -> dict[str, Tensor]:
    def noise(*shape: int) -> Tensor:
        return shape, [chance.gauss(0, 0.02) for _ in range(math.prod(shape))]

    inputs, outputs = noise(WIDTH, len(places)), noise(WIDTH, len(places))
    # Pure noise would babble invalid UTF-8 without end, so each token favours those of the next place.
    for token, place in enumerate(places):
        inputs[1][token * WIDTH + (place % ANSWER_WORDS if endless else place)] = 1
        if place:
            outputs[1][token * WIDTH + place - 1] = 5
    return {
        "token_embd": inputs,
        "output": outputs,
        **dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), ((WIDTH,), [1.0] * WIDTH)),
        **{f"blk.0.attn_{name}": noise(WIDTH, WIDTH) for name in ("q", "k", "v", "output")},
        "blk.0.ffn_gate": noise(WIDTH, _HIDDEN),
        "blk.0.ffn_up": noise(WIDTH, _HIDDEN),
        "blk.0.ffn_down": noise(_HIDDEN, WIDTH),
    }


def _gguf(metadata: dict[str, object], tensors: dict[str, Tensor]) -> bytes:
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    for name, value in metadata.items():
        kind, encoded = _encode(value)
        head += _string(name) + struct.pack("<I", kind) + encoded
    data = b""
    for name, (shape, values) in tensors.items():
        head += _string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(data))
        data += _padded(struct.pack(f"<{len(values)}f", *values))
    return _padded(head) + data


def _encode(value: object) -> tuple[int, bytes]:
    if isinstance(value, str):
        return _STRING, _string(value)
    if isinstance(value, tuple):  # a type's number, its layout, and the value
        return value[0], struct.pack(*value[1:])
    if isinstance(value, list):
        items = [_encode(item) for item in value]
        kind = _INT32 if isinstance(value[0], int) else items[0][0]
        return _ARRAY, struct.pack("<IQ", kind, len(items)) + b"".join(encoded for _, encoded in items)
    kind, layout = _SCALARS[type(value)]
    return kind, struct.pack(layout, value)


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % _ALIGNMENT)


def smollm_folder() -> Path:
    """A real chat model of 260 MB as safetensors, downloaded once."""
    folder = LAB / "models" / SMOLLM.split("/")[1]
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    with locked(folder.parent / "download.lock"):
        folder.mkdir(exist_ok=True)
        for name in _SMOLLM_FILES:
            if not (folder / name).exists():
                _download(f"{hub}/{SMOLLM}/resolve/main/{name}", folder / name)
    return folder


def _download(url: str, target: Path) -> None:
    partial = target.parent.parent / "download.part"
    try:
        with urllib.request.urlopen(url, timeout=300) as response, partial.open("wb") as file:
            shutil.copyfileobj(response, file, 1 << 20)
            missing = response.length
    except OSError as error:
        raise LabError(f"Cannot download {url}: {error}. HF_ENDPOINT names a mirror.") from error
    if missing:
        raise LabError(f"The download of {url} ended {missing} bytes early. Run again.")
    partial.replace(target)
