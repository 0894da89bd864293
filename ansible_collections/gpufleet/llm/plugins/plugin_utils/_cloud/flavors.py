"""What a Nova flavor record says about its cards."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils._model.errors import GpufleetError
from ...module_utils._model.quantities import parse_size
from ...module_utils._model.schema import describe
from .card_words import AMBIGUOUS, SIZES, Mention, find_card, maker_of, simplify, speaks_of_gpus, stated_count

Record = Mapping[str, Any]
MOST_RECORDS = 20_000
_ANY_SIZE = tuple({size for sizes in SIZES.values() for size in sizes})
_NO_CARD = re.compile(
    r"audio|snd|sound|hda\b|usb|ucsi|nvswitch|bridge|nvme|connectx|mellanox|mlx|bluefield|infiniband|fpga|qat"
    r"|\b(?:aud|nic|ib|cx\d)\b"
)
_CHIP = re.compile(r"\b(?:g[kmpvah]|tu|ad)10\d|\bvga\b|\b10de\b|\bmig\b")
_FAMILY_SIZE = re.compile(r"[ .](?:\d*x*(?:nano|micro|tiny|small|medium|large)\b|ram\d)")
# scs-0100: _[Nx]G or g, the vendor, the generation, then -compute units and -GiB.
_SCS = re.compile(r"SCS-.*[_-](?:(\d+)x)?[Gg]([NAI])([a-z]|[\d.]+)?(?:[-:](\d+)(h*))?(?:[-:](\d+)h*)?(?:[_-]|$)")
_SCS_MODELS = {
    "v80": "V100", "t40": "T4", "a56": "A30", "a72": "A10", "a84": "A40", "a108": "A100", "l58": "L4", "l142": "L40",
    "l142h": "L40S", "g114": "H100", "g132": "H100",
}  # fmt: skip


@dataclass(frozen=True)
class FlavorGpu:
    """None where the record does not say. The memory is one card's."""

    gpu: bool = False
    model: str | None = None
    count: int | None = None
    memory_gib: int | None = None
    vendor: str | None = None


def records(value: Any, noun: str) -> Sequence[Record]:
    if isinstance(value, str) or not isinstance(value, Sequence) or not all(isinstance(it, Mapping) for it in value):
        raise GpufleetError(f"expected a list of {noun} records, got {describe(value)}.")
    if len(value) > MOST_RECORDS:
        raise GpufleetError(f"there are {len(value)} {noun} records; the limit is {MOST_RECORDS}.")
    return value


def whole(value: Any) -> int | None:
    found = re.fullmatch(r"(-?[0-9]{1,18})(?:\.0*)?", str(value).strip())
    return int(found[1]) if found else None


def is_true(value: Any) -> bool:
    return str(value).strip().lower() in ("true", "yes", "1", "on")


def name_of(record: Record) -> str:
    return str(record.get("name") or record.get("original_name") or record.get("id") or "")


def extra_specs(flavor: Record) -> dict[str, str]:
    """The API calls them extra_specs, and the openstack command properties."""
    found = (flavor.get(name) for name in ("properties", "OS-FLV-WITH-EXT-SPECS:extra_specs", "extra_specs"))
    return {str(name).lower(): str(it) for specs in found if isinstance(specs, Mapping) for name, it in specs.items()}


def is_disabled(flavor: Record) -> bool:
    specs = extra_specs(flavor)
    flags = (it for name, it in (*flavor.items(), *specs.items()) if re.search(r"(?:^|:|is_)disabled$", str(name)))
    return any(map(is_true, flags)) or specs.get("cond:operation:status") in ("abandon", "sellout")


def described(text: str) -> FlavorGpu:
    """From simplified text that is about a card alone, so that a size in it is the card's."""
    card = find_card(text)
    number, unit = (card.next_number if card else None) or (0, "")
    size = re.search(r"(?<![a-z0-9])(\d{1,3}) ?(?:gib|gb)\b", text) or re.search(r"\b(\d{2,3})g\b", text)
    # 20C and 12Q are vGPU profiles.
    beside = card and (unit in ("gb", "c", "q") or (not unit and number in SIZES[card.model]))
    memory = int(size[1]) if size else number if beside else None
    vendor = next((it for it in ("nvidia", "amd") if it in text.split()), None)
    return FlavorGpu(True, card.model if card else None, stated_count(text), memory or None, vendor)


def _is_card(text: str) -> bool:
    return not _NO_CARD.search(text) and bool(speaks_of_gpus(text) or find_card(text) or _CHIP.search(text))


def _requested(specs: Mapping[str, str], named_gpu: bool) -> Iterator[list[tuple[str, int]]]:
    """The devices that the scheduler is asked for, by each way of asking."""
    for name in ("pci_passthrough:alias", "pci_passthrough:gpu_specs"):
        parts = (entry.partition(":") for entry in specs.get(name, "").split(",") if entry.strip())
        aliases = [(simplify(alias), whole(count or 1) or 0) for alias, __, count in parts]
        unknown = [it for it in aliases if not _NO_CARD.search(it[0])]
        yield [it for it in aliases if _is_card(it[0])] or (unknown if named_gpu and len(unknown) == 1 else [])
    classes = ((simplify(name.partition(":")[2]), it) for name, it in specs.items() if name.startswith("resources"))
    yield [(name, whole(it) or 0) for name, it in classes if _is_card(name) and not re.search("mem|display", name)]


def _from_hints(specs: Mapping[str, str]) -> Iterator[FlavorGpu]:
    """Extra specs that describe the cards without asking for them."""
    for name, value in specs.items():
        key, text = simplify(name), simplify(value)
        if text in ("", "0", "false", "no", "none", "forbidden") or name.startswith(("resources", "quota")):
            continue
        is_about_cards = speaks_of_gpus(text if name.startswith("accel:") else key)
        if name.startswith("trait"):
            if _is_card(key):
                yield described(key)
        elif re.search(r"\bvram\b|gpu (?:mem|ram)", key):
            mib = parse_size(f"{value}G" if 0 < (whole(value) or 0) < 1024 else value)
            yield FlavorGpu(True, memory_gib=round(mib / 1024) if mib else None)
        elif speaks_of_gpus(key) and whole(value):
            yield FlavorGpu(True, count=whole(value) if re.search(r"(?:gpus?|count|num|number)$", key) else None)
        elif is_about_cards:
            yield described(text)


def _from_scs(name: str) -> FlavorGpu | None:
    found = _SCS.match(name[:500])
    if not found:
        return None
    count, vendor, generation, units, fast, memory = found.groups()
    model = _SCS_MODELS.get(f"{generation}{units}{fast}") or _SCS_MODELS.get(f"{generation}{units}")
    model = "H200" if (model, memory) == ("H100", "141") else model
    maker = {"N": "nvidia", "A": "amd", "I": "intel"}[vendor]
    return FlavorGpu(True, model if vendor == "N" else None, int(count or 1), whole(memory), maker)


def _memory_in_name(text: str, card: Mention | None, model: str | None, flavor: Record) -> int | None:
    """A name also gives cores, RAM and disk, so a number that could be one of those is not taken."""
    marked = re.search(r"vram ?(\d{1,3})(?!\d)|(\d{1,3})(?:gib|gb|g)? ?vram|gpu(\d{1,3})gb?\b", text)
    if marked:
        return int(marked[1] or marked[2] or marked[3])
    mib, disk, cores = (whole(flavor.get(name)) or 0 for name in ("ram", "disk", "vcpus"))
    ram, sold = {round(mib / 1024), round(mib / 1000)}, SIZES.get(model or "") or _ANY_SIZE
    number, unit = (card.next_number if card else None) or (0, "")
    if number and number not in ram:
        is_part = bool(mib) and number < max(sold, default=0) and number != disk
        if unit == "gb" and (number in sold or is_part):
            return number
        if (unit == "q" and is_part) or (not unit and number in sold and number not in (disk, cores)):
            return number
    sizes = map(int, re.findall(r"(?<![a-z0-9])(\d{1,3})(?:gib|gb|g)\b(?! (?:ram|disk|ssd|nvme))", text))
    return next((size for size in sizes if mib and size in sold and size not in (*ram, disk)), None)


def _card_in_name(text: str, flavor: Record, has_gpu: bool) -> Mention | None:
    card = find_card(text)
    if card is None or has_gpu or speaks_of_gpus(text) or card.before.endswith("nv"):
        return card
    is_family = not card.before and len(card.model) <= 3 and _FAMILY_SIZE.match(card.after)
    is_size = card.model.split()[-1] in (str(flavor.get("ram")), str(flavor.get("disk")))
    return None if card.model in AMBIGUOUS or is_family or is_size else card


def _count_in_name(text: str, card: Mention | None, flavor: Record) -> int | None:
    last = re.fullmatch(r"(?:sxm\d)?(?:[ .]\d+gb?)?[ .]([1-8])", card.after) if card else None
    is_count = last and int(last[1]) != whole(flavor.get("vcpus"))
    return stated_count(text) or (int(last[1]) if last and is_count else None)


def _first(readings: Sequence[FlavorGpu], name: str) -> Any:
    return next(filter(None, (getattr(it, name) for it in readings)), None)


def flavor_gpu(flavor: Record) -> FlavorGpu:
    """What the scheduler is asked for counts first, then other extra specs, then the name."""
    if not isinstance(flavor, Mapping):
        raise GpufleetError(f"expected a flavor record, got {describe(flavor)}.")
    specs, text = extra_specs(flavor), simplify(name_of(flavor))
    named_gpu = speaks_of_gpus(text) and stated_count(text) != 0
    readings = []
    for devices in _requested(specs, named_gpu or bool(_card_in_name(text, flavor, False))):
        if total := sum(max(count, 0) for __, count in devices):
            readings += [FlavorGpu(True, count=total), *(described(name) for name, count in devices if count > 0)]
    readings += _from_hints(specs)
    names = (name_of(flavor), *(value for name, value in specs.items() if name.startswith("scs:name")))
    readings += filter(None, map(_from_scs, names))
    if not name_of(flavor).startswith("SCS-"):
        card = _card_in_name(text, flavor, bool(readings))
        if readings or card or named_gpu:
            model = _first(readings, "model") or (card.model if card else None)
            memory = _memory_in_name(text, card, model, flavor)
            readings.append(FlavorGpu(True, model, _count_in_name(text, card, flavor), memory))
    model, count, memory, vendor = (_first(readings, name) for name in ("model", "count", "memory_gib", "vendor"))
    return FlavorGpu(bool(readings), model, count, memory, maker_of(model) or vendor)
