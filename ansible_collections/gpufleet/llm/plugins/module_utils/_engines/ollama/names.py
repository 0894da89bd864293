"""How Ollama names models."""

from __future__ import annotations

import re

REGISTRY = "registry.ollama.ai"
_NAME = re.compile(
    r"(?:(?:(?P<host>\w[\w.:-]{0,349})/)?(?P<namespace>\w[\w-]{0,79})/)?(?P<model>\w[\w.-]{0,79})(?::(?P<tag>\w[\w.-]{0,79}))?",
    re.ASCII,
)


def manifest_path(name: str) -> str | None:
    """Where a store keeps the manifest of a name; None for a name that Ollama refuses."""
    match = _NAME.fullmatch(name)
    if not match:
        return None
    parts = (
        match["host"] or REGISTRY,
        match["namespace"] or "library",
        match["model"],
        match["tag"] or "latest",
    )
    return "/".join(parts)


def stored_name(name: str) -> str:
    """Equal for two spellings of one name."""
    return (manifest_path(name) or name).lower()
