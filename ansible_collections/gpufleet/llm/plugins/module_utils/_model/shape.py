"""What the memory estimate needs to know of a model. It is read once from a header, and travels in a node's facts."""

from __future__ import annotations

from dataclasses import dataclass

from .requests import Model
from .schema import REQUIRED, Choice, Flag, Integer, ListOf, Record, Text, key

MOST_LAYERS = 1024
MOST_DOUBTS = 20
_COUNT = Integer(0, 10**9)
_POSITIVE = Integer(1, 10**9)
_BYTES = Integer(0, 10**15)


@dataclass(frozen=True)
class CacheGroup:
    """Layers that keep the same for each token."""

    layers: int = key(Integer(1, MOST_LAYERS), "How many layers.", REQUIRED)
    heads: int = key(_POSITIVE, "Key-value heads in each; 1 with latent attention.", REQUIRED)
    key_length: int = key(_COUNT, "Numbers in a head's key.", REQUIRED)
    value_length: int = key(_COUNT, "Numbers in a head's value.", REQUIRED)
    window: int = key(_COUNT, "How many tokens they look back; 0 for all.", 0)


@dataclass(frozen=True)
class ModelShape:
    architecture: str = key(Text(r"[\w.-]{1,80}", "an architecture's name"), "As GGUF names it.", REQUIRED)
    layers: int = key(Integer(1, MOST_LAYERS), "Blocks.", REQUIRED)
    width: int = key(_POSITIVE, "Numbers in a token's hidden state.", REQUIRED)
    weight_bytes: int = key(_BYTES, "All tensors, as an engine loads them.", REQUIRED)
    format: str = key(Choice("gguf", "safetensors"), "How it is stored.", "gguf")
    input_bytes: int = key(_BYTES, "Of the weights, the table of token embeddings.", 0)
    tied: bool = key(Flag(), "That table is the output layer too.", False)
    projector_bytes: int = key(_BYTES, "Weights in further files: a vision projector, adapters.", 0)
    heads: int = key(_COUNT, "Query heads in a layer.", 0)
    key_length: int = key(_COUNT, "Numbers in a query head's key.", 0)
    value_length: int = key(_COUNT, "Numbers in a query head's value.", 0)
    caches: tuple[CacheGroup, ...] = key(
        ListOf(Record(CacheGroup, lenient=True), MOST_LAYERS), "The attention layers.", ()
    )
    latent: bool = key(Flag(), "The cache holds compressed keys, of which the values are a part.", False)
    index_bytes: int = key(_COUNT, "What sparse attention keeps of each token besides, to pick tokens by.", 0)
    state_bytes: int = key(_BYTES, "What the recurrent layers keep for one request.", 0)
    feed_forward: int = key(_COUNT, "The width of a dense feed-forward layer.", 0)
    experts_used: int = key(_COUNT, "Experts that a token passes through.", 0)
    expert_width: int = key(_COUNT, "The width of an expert.", 0)
    vocabulary: int = key(_COUNT, "Tokens that it knows.", 0)
    trained_context: int = key(_COUNT, "The longest context that it takes; 0 if not stated.", 0)
    own_context: int = key(_COUNT, "An Ollama model's num_ctx, which overrides the server's; 0 if none.", 0)
    embedding: bool = key(Flag(), "It gives embeddings, not text.", False)
    image_patches: int = key(_COUNT, "Patches of an image in its vision encoder.", 0)
    image_width: int = key(_COUNT, "The width of that encoder.", 0)
    doubts: tuple[str, ...] = key(
        ListOf(Text(r"[\w:.?-]{1,80}", "a key's name"), MOST_DOUBTS),
        "Keys of its configuration that may change its size, and are not understood.",
        (),
    )

    @property
    def warnings(self) -> list[str]:
        names = ", ".join(self.doubts)
        return [f"The memory estimate does not understand {names}, so it may be wrong."] if names else []

    @property
    def kv_heads(self) -> int:
        return max((group.heads for group in self.caches), default=0)


def shape_key(model: Model) -> str:
    """Equal for two models only if they come from the same place."""
    if model.source is None:
        return model.name
    # No name has a space.
    return f"{'copy' if model.copy else 'from'} {model.source}"
