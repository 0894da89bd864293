"""Choosing one GGUF model among the files of a folder or a repository."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from .._model.errors import GpufleetError

MOST_PARTS = 256
_USUAL = "Q4_K_M"


class GgufFiles(NamedTuple):
    parts: list[str]
    projector: str | None


def parts_of(name: str) -> list[str]:
    """All the files of a split model, from the name of any one."""
    match = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", name, re.IGNORECASE)
    if not match or not 0 < int(match[2]) <= MOST_PARTS:
        return [name]
    return [f"{match[1]}-{at + 1:05}-of-{match[2]}{match[3]}" for at in range(int(match[2]))]


def _is_of(name: str, quant: str) -> bool:
    """Q4_K is not Q4_K_M."""
    return bool(re.search(rf"(?:^|[-_./]){re.escape(quant)}(?=[-./])", name, re.IGNORECASE))


def _choose(models: Sequence[str], source: str, quant: str | None) -> str:
    fitting = [it for it in models if _is_of(it, quant or _USUAL)] if quant or len(models) > 1 else models
    # Beside NAME-Q4_K_M there may be NAME-UD-Q4_K_M.
    plain = [it for it in fitting if not _is_of(it, "UD")] or fitting
    if len(plain) == 1:
        return plain[0]
    if not models:
        raise GpufleetError(f"{source} has no GGUF file.")
    found = f"no GGUF file of {quant}" if quant and not plain else "several GGUF files"
    raise GpufleetError(f"{source} has {found}: {', '.join((plain or models)[:20])}. Add one's name to `from`.")


def pick_gguf(names: Sequence[str], source: str, file: str | None = None, quant: str | None = None) -> GgufFiles:
    """The `file` with its other parts, and no projector; else the model of `quant`, the only one, or Q4_K_M."""
    ggufs = sorted(name for name in names if name.lower().endswith(".gguf"))
    projectors = [] if file else [name for name in ggufs if "mmproj" in name.lower()]
    if file and file not in names:
        raise GpufleetError(f"{source}: there is no such file. The GGUF files are: {', '.join(ggufs[:20]) or 'none'}.")
    models = sorted({parts_of(it)[0] for it in ggufs if it not in projectors})
    parts = parts_of(file or _choose(models, source, quant))
    if lacking := [part for part in parts if part not in names]:
        raise GpufleetError(f"{source} is in {len(parts)} parts, and lacks {lacking[0]}. Keep them together.")
    return GgufFiles(parts, min(projectors, key=lambda it: not _is_of(it, "F16"), default=None))
