"""Numbers as drivers write them. What is no number, such as [N/A], is None."""

from __future__ import annotations

import re

from ..._model.quantities import MIB


def whole(text: str | None, base: int = 10) -> int | None:
    """Negative numbers are the kernel's way to say "none"."""
    try:
        number = int(text or "", base)
    except ValueError:
        return None
    return number if number >= 0 else None


def amount(text: str | None, unit: str) -> float | None:
    """31.5 from "31.50 W"."""
    match = re.fullmatch(rf"([0-9]{{1,12}}(?:\.[0-9]{{1,12}})?) {unit}", (text or "").strip())
    return float(match[1]) if match else None


def mebibytes(count: int | None) -> int | None:
    return None if count is None else count // MIB


def watts(reading: float | None, per_watt: int = 1) -> float | None:
    """A card never draws nothing: zero comes from one that has no sensor."""
    return round(reading / per_watt, 2) or None if reading else None
