"""Mistral's repositories hold their weights twice: in Mistral's own layout, and in that of Transformers."""

from __future__ import annotations

import fnmatch
from collections.abc import Sequence

MISTRAL, TRANSFORMERS = "mistral", "transformers"
_PATTERNS = {
    MISTRAL: ("consolidated*.safetensors*",),
    TRANSFORMERS: ("model*.safetensors*", "pytorch_model*.bin*"),
}
# A layout can be loaded alone if it has its configuration, and its one file or its index.
_COMPLETE = {MISTRAL: ("params.json", "consolidated"), TRANSFORMERS: ("config.json", "model")}


def files_of(layout: str | None, names: Sequence[str]) -> list[str]:
    """The weights in that layout, if the other can stand in for them."""
    has_both = all(
        config in names and (f"{stem}.safetensors" in names or f"{stem}.safetensors.index.json" in names)
        for config, stem in _COMPLETE.values()
    )
    top = [name for name in names if "/" not in name]
    return [name for it in _PATTERNS[layout] for name in fnmatch.filter(top, it)] if layout and has_both else []
