"""Whether a project's quota is enough for a server."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .card_words import AMBIGUOUS, find_card, simplify
from .flavors import Record, flavor_gpu, whole


def remaining(entry: Any) -> int | None:
    """What is left of one quota, flat or with limit and in_use. None is unlimited, or unknown."""
    detail = entry if isinstance(entry, Mapping) else {"limit": entry}
    limit = whole(detail.get("limit"))
    if limit is None or limit < 0:
        return None
    return max(0, limit - sum(whole(detail.get(name)) or 0 for name in ("in_use", "used", "reserved")))


def _counts_cards(name: str, model: str | None) -> bool:
    text = simplify(name)
    card = find_card(text)
    if re.search(r"mem|ram\b|cores|hours", text):
        return False
    if card and (card.model not in AMBIGUOUS or "gpu" in text):
        return card.model == model
    return "gpu" in text


def flavor_needs(quota: Record, flavor: Record) -> dict[str, int]:
    """What a server of this flavor takes of each of the compute quota's keys."""
    has = flavor_gpu(flavor)
    cards = {name: has.count or 1 for name in quota if has.gpu and _counts_cards(name, has.model)}
    return {"instances": 1, "cores": whole(flavor.get("vcpus")) or 0, "ram": whole(flavor.get("ram")) or 0, **cards}


def refusal(what: str, quota: Record, needs: Mapping[str, int]) -> str | None:
    short = [
        f"{amount} of the quota {name}, which has {left} left"
        for name, amount in needs.items()
        if (left := remaining(quota.get(name))) is not None and amount > left
    ]
    return f"{what} needs {'; and '.join(short)}. Free some, or ask the cloud for more." if short else None
