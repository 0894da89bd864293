"""One GGUF file out of the parts of a model. The tensors' bytes stay as they are."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from ..._model.errors import GpufleetError
from .gguf import Layout
from .values import Values


class Span(NamedTuple):
    """Bytes of one part, and the zeros that follow them."""

    part: int
    start: int
    size: int
    padding: int


def _check_set(parts: Sequence[Layout]) -> None:
    names = [it.name for part in parts for it in part.header.tensors]
    for at, part in enumerate(parts):
        split = Values(part.header.metadata, "split.")
        said = split.number("no"), split.number("count"), split.number("tensors.count") or len(names)
        if said != (at, len(parts), len(names)) or len(set(names)) != len(names):
            raise GpufleetError(f"its {len(parts)} parts are not those of one model. Download them all again.")


def join(parts: Sequence[Layout]) -> tuple[bytes, list[Span]]:
    """The joined file's header, and what follows it."""
    _check_set(parts)
    first = parts[0]
    entries = [it for name, it in first.entries.items() if not name.startswith("split.")]
    records, spans, offset = [], [], 0
    for at, part in enumerate(parts):
        for tensor, (record, start) in zip(part.header.tensors, part.places):
            records.append(record + struct.pack(f"{first.order}Q", offset))
            spans.append(Span(at, part.data_start + start, tensor.size, -tensor.size % first.alignment))
            offset += tensor.size + spans[-1].padding
    header = b"".join([b"GGUF", struct.pack(f"{first.order}IQQ", 3, len(records), len(entries)), *entries, *records])
    return header + bytes(-len(header) % first.alignment), spans
