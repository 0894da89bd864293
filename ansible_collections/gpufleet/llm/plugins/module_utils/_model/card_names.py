"""Card names match by whole words, whatever the case, punctuation or vendor prefix."""

from __future__ import annotations

import re
from functools import lru_cache

_BRANDS = frozenset({"nvidia", "geforce", "tesla", "quadro", "amd", "ati", "radeon", "instinct", "hygon", "intel"})
_TRADE_MARK = re.compile(r"\((?:r|tm)\)")
# Words that people glue to a number: rtx4090, rtxa6000, 4070ti, 7900xtx.
_GLUED = re.compile(r"\b(rtx|gtx|rx|geforce|nvidia)(?=[a-z]*[0-9])|(?<=[0-9])(ti|super|xtx|xt|gre|ada)(?=super\b|\b)")
_GIGABYTES = re.compile(r"\b([0-9]{1,3}) ?(?:gib|gb|g)\b")
_VENDORS = {
    "nvidia": "nvidia",
    "geforce": "nvidia",
    "rtx": "nvidia",
    "tesla": "nvidia",
    "radeon": "amd",
    "instinct": "amd",
    "amd": "amd",
    "ati": "amd",
    "advanced": "amd",
    "hygon": "hygon",
    "dcu": "hygon",
    "intel": "intel",
}


def _words(name: str) -> list[str]:
    text = re.sub(r"[\W_]+", " ", _TRADE_MARK.sub(" ", name.casefold()))
    for __ in range(2):  # nvidiartx4090
        text = _GLUED.sub(lambda glued: f" {glued[0]} ", text)
    return _GIGABYTES.sub(r"\1gb", text).split()


@lru_cache(maxsize=4096)
def name_matches(wanted: str, reported: str) -> bool:
    """Whether every word of the wanted name is a word of the card's."""
    card = _words(reported)
    words = _words(wanted)
    telling = [word for word in words if word not in _BRANDS] or words
    # Neighbours joined, so that "MI 210" and "mi210" agree.
    runs = {"".join(card[start : start + length]) for start in range(len(card)) for length in (1, 2, 3)}
    return bool(telling) and ("".join(telling) in runs or all(word in runs for word in telling))


@lru_cache(maxsize=4096)
def vendor_of(text: str) -> str | None:
    """The vendor that a vendor name, device type or card name speaks of."""
    return next((_VENDORS[word] for word in _words(text) if word in _VENDORS), None)
