"""Choosing a flavor by a preference of cards."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils._model.card_names import name_matches
from ...module_utils._model.errors import SpecError
from ...module_utils._model.schema import Faults, Flag, ListOf, Text, key, suggest
from .card_words import find_card, simplify
from .flavors import FlavorGpu, Record, described, extra_specs, flavor_gpu, is_disabled, name_of, records, whole

MOST_LISTED = 30


class Preference(ListOf):
    """A list, or one text with commas."""

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        parts = [part for part in value.split(",") if part.strip()] if isinstance(value, str) else value
        return super().read(parts, path, faults)


@dataclass(frozen=True)
class FlavorRequest:
    gpu: tuple[str, ...] = key(Preference(Text(r".+", "a card, such as a100-80"), 64), "Cards, the best first.", ())
    flavor: str | None = key(Text(), "A flavor's id or name, which wins over gpu.")
    default_flavor: str | None = key(Text(), "The flavor to use when nothing matches gpu.")
    fallback: bool = key(Flag(), "false insists on default_flavor, and looks at no other.", True)


def _wanted(text: str) -> FlavorGpu:
    """Here any number after the model is its memory."""
    wanted, card = described(text), find_card(text)
    number, unit = (card.next_number if card else None) or (None, "")
    return wanted if wanted.memory_gib or unit else replace(wanted, memory_gib=number)


def _serves(entry: str, flavor: Record, has: FlavorGpu) -> bool:
    text = simplify(entry)
    wanted = _wanted(text)
    if wanted.model:
        fits = name_matches(wanted.model, has.model or "")
    elif re.fullmatch(r"any|gpu|nvidia|amd|intel|\d+ ?(?:gib|gb|g)", text):
        fits = text == has.vendor or text not in ("nvidia", "amd", "intel")
    else:  # a card that is newer than the table
        return name_matches(entry, f"{name_of(flavor)} {extra_specs(flavor).get('pci_passthrough:alias', '')}")
    same_memory = None in (wanted.memory_gib, has.memory_gib) or wanted.memory_gib == has.memory_gib
    return fits and same_memory and wanted.count in (None, has.count or 1)


def _among_equals(offer: tuple[Record, FlavorGpu]) -> tuple[Any, ...]:
    flavor, has = offer
    size = [whole(flavor.get(name)) or 0 for name in ("vcpus", "ram", "disk")]
    return has.memory_gib is None, has.count or 1, size, has.memory_gib or 0, name_of(flavor), str(flavor.get("id"))


def _named(flavors: Sequence[Record], name: str, path: str) -> Record:
    found = [it for it in flavors if str(it.get("id")) == name] or [it for it in flavors if name_of(it) == name]
    usable = [it for it in found if not is_disabled(it)]
    if not found:
        problem = f'there is no flavor "{name}". {suggest(name, map(name_of, flavors), "flavors")}'
    elif not usable:
        problem = f'the flavor "{name}" is disabled. Choose another.'
    elif len(usable) > 1:
        problem = f'{len(usable)} flavors are named "{name}". Give an id: {", ".join(str(it["id"]) for it in usable)}.'
    else:
        return usable[0]
    raise SpecError([(path, problem)])


def summary(flavor: Record) -> str:
    has = flavor_gpu(flavor)
    cards = f"{has.count} × " * bool(has.count) + (has.model or "GPU") + f" {has.memory_gib} GiB" * bool(has.memory_gib)
    return f"{name_of(flavor)} ({cards if has.gpu else 'no GPU'})"


def pick_flavor(flavors: Sequence[Record], request: FlavorRequest) -> Record:
    flavors = records(flavors, "flavor")
    if request.flavor:
        return _named(flavors, request.flavor, "flavor")
    if not request.fallback and not request.default_flavor:
        raise SpecError([("default_flavor", "is required when fallback is off.")])
    usable = ((it, flavor_gpu(it)) for it in flavors if request.fallback and not is_disabled(it))
    offers = sorted((offer for offer in usable if offer[1].gpu), key=_among_equals)
    for entry in request.gpu or (() if request.default_flavor else ("any",)):
        for flavor, has in offers:
            if _serves(entry, flavor, has):
                return flavor
    if request.default_flavor:
        return _named(flavors, request.default_flavor, "default_flavor")
    listed = sorted(summary(flavor) for flavor, __ in offers)
    more = f" and {len(listed) - MOST_LISTED} more" * (len(listed) > MOST_LISTED)
    exist = f"The GPU flavors are {', '.join(listed[:MOST_LISTED])}{more}."
    none = "This project has no GPU flavor that is enabled; try another region, or name a flavor."
    raise SpecError([("gpu", f"no flavor matches {', '.join(request.gpu) or 'any card'}. {exist if listed else none}")])
