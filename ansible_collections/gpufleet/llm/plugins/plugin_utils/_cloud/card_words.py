"""Finding a card in the words of a flavor name, a PCI alias, a quota key or a preference."""

from __future__ import annotations

import re
from dataclasses import dataclass

# Each model with the sizes that it is sold with, in GiB. From the vendors' data sheets; 4090s are also rebuilt with 48.
_NVIDIA = {
    "K80": (12, 24), "M10": (8,), "M60": (8, 16), "P4": (8,), "P40": (24,), "P100": (12, 16), "V100": (16, 32),
    "V100S": (32,), "T4": (16,), "A2": (16,), "A10": (24,), "A10G": (24,), "A16": (16, 64), "A30": (24,), "A40": (48,),
    "A100": (40, 80), "A800": (40, 80), "L4": (24,), "L20": (48,), "L40": (48,), "L40S": (48,), "H20": (96, 141),
    "H100": (80, 94, 96), "H200": (141,), "H800": (80,), "GH200": (96, 144), "B200": (180, 192), "B300": (288,),
    "GB200": (186, 192), "RTX A2000": (6, 12), "RTX A4000": (16,), "RTX A4500": (20,), "RTX A5000": (24,),
    "RTX A5500": (24,), "RTX A6000": (48,), "RTX 4000": (8,), "RTX 5000": (16,), "RTX 6000": (24,), "RTX 8000": (48,),
    "RTX 2000 Ada": (16,), "RTX 4000 Ada": (20,), "RTX 5000 Ada": (32,), "RTX 6000 Ada": (48,), "RTX PRO 4000": (24,),
    "RTX PRO 4500": (32,), "RTX PRO 5000": (48, 72), "RTX PRO 6000": (96,), "GTX 1080": (8,), "GTX 1080 Ti": (11,),
    "RTX 2080": (8,), "RTX 2080 Ti": (11,), "RTX 3060": (8, 12), "RTX 3070": (8,), "RTX 3080": (10, 12),
    "RTX 3080 Ti": (12,), "RTX 3090": (24,), "RTX 3090 Ti": (24,), "RTX 4060": (8,), "RTX 4060 Ti": (8, 16),
    "RTX 4070": (12,), "RTX 4070 Ti": (12, 16), "RTX 4080": (16,), "RTX 4090": (24, 48), "RTX 5070": (12,),
    "RTX 5080": (16,), "RTX 5090": (32,), "RTX 5060": (8,), "RTX 5060 Ti": (8, 16), "RTX 5070 Ti": (16,),
    "RTX 2070": (8,), "RTX 3070 Ti": (8,), "GTX 1070": (8,), "K20": (5,), "K40": (12,), "M40": (12, 24), "T4G": (16,),
    "P4000": (8,), "P5000": (16,), "P6000": (24,), "TITAN V": (12,), "TITAN X": (12,), "TITAN RTX": (24,),
}  # fmt: skip
_AMD = {
    "MI25": (16,), "MI50": (16, 32), "MI100": (32,), "MI210": (64,), "MI250": (128,), "MI250X": (128,),
    "MI300A": (128,), "MI300X": (192,), "MI325X": (256,), "MI350X": (288,), "MI355X": (288,), "V620": (32,),
    "W7800": (32, 48), "W7900": (48,), "RX 7900 XTX": (24,),
}  # fmt: skip
SIZES: dict[str, tuple[int, ...]] = {**_NVIDIA, **_AMD}
# Clouds also give these names to plain flavor families and core counts.
AMBIGUOUS = frozenset({"A2", "A16", "P4", "M10", "M40", "M60", "K20", "K40", "T4G"})

_GPU_WORD = re.compile(r"gpu|nvidia|(?<![a-z])(?:tesla|geforce|quadro|radeon|instinct|cuda|[gr]tx)(?![a-z])")
_DENIAL = re.compile(r"(?<![a-z])(?:no|non|without)[ .]?v?gpus?")
# What may stand between a model and its size: the form factor, a count, a MIG profile's slices.
_BETWEEN = r"(?:[ .]?(?:sxm\d?|pcie?|nvlink|nvl|hbm\d?e?|oam|mig|vgpu|se|x\d{1,2}(?!\d)|[1-7]g(?=[ .]\d+gb)))*"


def _pattern(model: str) -> re.Pattern[str]:
    words = model.lower().split()
    # 4090 and A5000 are telling without their family; 6000 is not.
    bare = words[0] in ("rtx", "gtx", "rx") and not re.fullmatch(r"\d000", words[-1])
    family = f"(?:{words.pop(0)}[ .]?)?" if bare else ""
    before = r"(?:(?<![a-z0-9])|(?<=\dx)|(?<=gpu)|(?<=\bnv)|(?<=nvidia)|(?<=tesla)|(?<=amd)|(?<=geforce)|(?<=quadro))"
    after = r"(?=$|[^a-z0-9]|x\d|sxm|pci|nvl|d\b|\d\dgb?\b)"
    return re.compile(f"{before}{family}{'[ .]?'.join(words)}{after}")


_PATTERNS = {model: _pattern(model) for model in SIZES}


@dataclass(frozen=True)
class Mention:
    model: str
    before: str
    after: str

    @property
    def next_number(self) -> tuple[int, str] | None:
        """The number that follows the model, with its unit."""
        found = re.match(rf"{_BETWEEN}[ .]?(\d{{1,3}})(?: ?(gib|gb|g)|([a-z]+))?(?:x\d+)?(?![a-z0-9])", self.after)
        return (int(found[1]), "gb" if found[2] else found[3] or "") if found else None


def simplify(text: object) -> str:
    return re.sub(r"[^a-z0-9.]+", " ", str(text)[:500].lower().replace("×", "x").replace("*", "x")).strip()


def find_card(text: str) -> Mention | None:
    """The longest model name in simplified text; a telling one before an ambiguous one."""
    found = [(model, match) for model, pattern in _PATTERNS.items() if (match := pattern.search(text))]
    if not found:
        return None
    model, match = max(found, key=lambda it: (it[0] not in AMBIGUOUS, len(it[1][0]), -it[1].start()))
    return Mention(model, text[: match.start()], text[match.end() :])


def speaks_of_gpus(text: str) -> bool:
    return bool(_GPU_WORD.search(_DENIAL.sub("", text)))


def stated_count(text: str) -> int | None:
    """As in 2xA100, H100x4 and 2gpu."""
    card = find_card(text)
    beside = card and (
        re.search(r"(?<![a-z0-9])(\d{1,2}) ?x[ .]?(?:nvidia |amd )?(?:tesla )?$", card.before)
        or re.match(rf"{_BETWEEN}(?:[ .]?\d+(?:gb?)?)?[ .]?x ?(\d{{1,2}})(?![a-z0-9])", card.after)
        or re.match(r"[ .](\d{1,2})x(?![a-z0-9])", card.after)
    )
    found = beside or re.search(r"(?<![a-z0-9])(?:(\d{1,2})x?v?gpus?|gpus?[ .]?x(\d{1,2}))(?![a-z0-9])", text)
    return int(found[1] or found[2]) if found else None


def maker_of(model: str | None) -> str | None:
    return "amd" if model in _AMD else "nvidia" if model in _NVIDIA else None
