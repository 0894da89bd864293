"""Choosing a volume type."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...module_utils._model.errors import SpecError
from ...module_utils._model.schema import suggest
from .flavors import Record, extra_specs, name_of, records

_FAST_FIRST = ("fast", "nvme", "high.?speed", "premium", "ssd")


def _in_zone(volume_type: Record, zone: str) -> bool:
    stated = extra_specs(volume_type).get("reskey:availability_zones")
    if stated:
        return zone in (it.strip() for it in stated.split(","))
    # ru-1 is not ru-10, but a region's name does cover its zones, such as ru-1a.
    end = r"(?!\d)" if zone[-1].isdigit() else r"(?![a-z0-9])"
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(zone.lower())}{end}", name_of(volume_type).lower()))


def _rank(volume_type: Record) -> tuple[int, str]:
    name = name_of(volume_type).lower()
    return next((at for at, word in enumerate(_FAST_FIRST) if re.search(word, name)), len(_FAST_FIRST)), name


def pick_volume_type(types: Sequence[Record], zone: str | None, wanted: str | None = None) -> str | None:
    """Its name; None leaves the choice to the cloud."""
    types = records(types, "volume type")
    if wanted:
        for found in (it for it in types if wanted in (it.get("id"), name_of(it))):
            return name_of(found)
        hint = suggest(wanted, map(name_of, types), "types")
        raise SpecError([("volume_type", f'there is no volume type "{wanted}". {hint}')])
    local = [it for it in types if zone and _in_zone(it, zone)]
    return name_of(min(local, key=_rank)) if local else None
