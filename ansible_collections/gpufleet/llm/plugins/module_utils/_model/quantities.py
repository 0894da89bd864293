"""Sizes as people write them. Every unit is binary, as card makers mean it."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

MIB = 1024 * 1024
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})\s*(?:([kmgt])i?b?|(b))?", re.IGNORECASE | re.ASCII)
_MIB_IN = {"b": 1 / MIB, "k": 1 / 1024, "m": 1, "g": 1024, "t": MIB}
# Sizes that cards are sold with, in GiB.
_SOLD_SIZES = (2, 3, 4, 5, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96, 128, 141, 180, 192, 256, 288)
# Error correction alone hides a sixteenth: a 24 GB L4 reports 23034 MiB.
_LEAST_REPORTED_SHARE = 0.93


@dataclass(frozen=True)
class Percent:
    """A share of a card's memory."""

    value: float

    def of(self, total_mib: int) -> int:
        return int(total_mib * self.value / 100)

    def __str__(self) -> str:
        return f"{self.value:g}%"


def parse_size(value: object) -> int | None:
    """MiB, rounded up; None for what is no size. A bare number is MiB."""
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        return None
    if isinstance(value, int) and 0 <= value < 10**15:
        return int(value)
    match = _SIZE.fullmatch(" ".join(str(value).split()))
    if not match:
        return None
    return math.ceil(float(match[1]) * _MIB_IN[(match[2] or match[3] or "m").lower()])


def format_size(mib: int) -> str:
    return f"{mib // 1024} GiB" if mib and mib % 1024 == 0 else f"{mib} MiB"


def format_bytes(size: int) -> str:
    """Rounded, for a download."""
    if size >= 1024 * MIB:
        return f"{size / 1024 / MIB:.1f} GiB"
    return f"{size / MIB:.0f} MiB" if size >= 10 * MIB else f"{math.ceil(size / 1024)} KiB"


def sold_size(reported_mib: int) -> int:
    """The size on a card's box, which is what people ask for: a card that reports 24564 MiB is a 24 GB card."""
    for gib in _SOLD_SIZES:
        if gib * 1024 * _LEAST_REPORTED_SHARE <= reported_mib <= gib * 1024:
            return gib * 1024
    return reported_mib
