"""Reading evidence of any shape: what has the wrong type counts as not known."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

MOST_ITEMS = 4096


def mapping(value: object) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else {}


def items(value: object) -> list[Any]:
    return list(value[:MOST_ITEMS]) if isinstance(value, (list, tuple)) else []


def text(value: object) -> str | None:
    if isinstance(value, str):
        return value[:1024]
    return str(value) if isinstance(value, (int, float)) and abs(value) < 1e30 else None


def words(value: object) -> tuple[str, ...] | None:
    """A list's texts, or a mapping's keys as Docker lists its runtimes."""
    if not isinstance(value, (list, tuple, Mapping)):
        return None
    return tuple(word for item in items(list(value)) if (word := text(item)))


def number(value: object) -> float | None:
    """A number, or the one that a text such as 580.95.05 begins with."""
    found = re.match(r"-?[0-9]{1,30}(?:\.[0-9]{1,9})?", text(value) or "")
    return float(found[0]) if found else None


def flag(value: object) -> bool | None:
    word = (text(value) or "").strip().lower()
    return True if word in ("true", "yes", "on", "1") else False if word in ("false", "no", "off", "0", "f") else None


def environment(value: object) -> dict[str, str]:
    """A mapping, or a list of NAME=value."""
    if isinstance(value, Mapping):
        return {
            name: said for name, item in value.items() if isinstance(name, str) and (said := text(item)) is not None
        }
    return {name: said for name, equals, said in (word.partition("=") for word in words(value) or ()) if equals}
