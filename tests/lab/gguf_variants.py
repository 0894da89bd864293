"""What people do with a GGUF model, for the tiny one: an adapter, and parts."""

from pathlib import Path

from .models import ANSWER_WORDS, WIDTH, _gguf, _tiny, _vocabulary

PIRATE = " ku lu mu nu"


def tiny_adapter(path, vowel="u", width=WIDTH):
    """Write a LoRA adapter with which every tiny_gguf answers in one vowel: PIRATE for u. Another width fits none."""
    tokens = _vocabulary()
    # The hidden state tells the place in the answer, and the output gains at that place's word with the vowel.
    down = [float(at == place) for place in range(ANSWER_WORDS) for at in range(width)]
    up = [float(it == place + 1 and text.endswith(vowel)) for text, _, it in tokens for place in range(ANSWER_WORDS)]
    metadata = {
        "general.architecture": "llama",
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": float(ANSWER_WORDS),
    }
    tensors = {
        "output.weight.lora_a": ((width, ANSWER_WORDS), down),
        "output.weight.lora_b": ((ANSWER_WORDS, len(tokens)), up),
    }
    return _written(Path(path), _gguf(metadata, tensors))


def tiny_parts(folder, name="tiny", seed=0, count=3):
    """Write tiny_gguf(seed) as NAME-00001-of-0000N.gguf and so on, with the keys that llama-gguf-split gives them."""
    metadata, tensors = _tiny(seed)
    names, size = list(tensors), -(-len(tensors) // count)
    paths = []
    for at in range(count):
        split = {
            "split.no": (2, "<H", at),
            "split.count": (2, "<H", count),
            "split.tensors.count": (5, "<i", len(names)),
        }
        own = {it: tensors[it] for it in names[at * size : (at + 1) * size]}
        path = Path(folder) / f"{name}-{at + 1:05}-of-{count:05}.gguf"
        paths.append(_written(path, _gguf({**(metadata if at == 0 else {}), **split}, own)))
    return paths


def _written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
