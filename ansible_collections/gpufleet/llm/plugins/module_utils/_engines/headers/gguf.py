"""The header of a GGUF file, version 2 or 3: its metadata and the sizes of its tensors."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from ..._model.schema import describe
from ..._model.shape import MOST_LAYERS

MOST_HEADER_BYTES = 64 * MIB
MOST_ENTRIES = 65_536  # keys, and tensors
MOST_STRINGS = 2_000_000  # a vocabulary with its merges has under 800,000
_CHUNK = 256 * 1024
_STRING, _ARRAY = 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
# From ggml.h and ggml-common.h: a type's number, its name, and a block's numbers and bytes.
_TYPES = (
    *((0, "F32", 1, 4), (1, "F16", 1, 2), (2, "Q4_0", 32, 18), (3, "Q4_1", 32, 20), (6, "Q5_0", 32, 22)),
    *((7, "Q5_1", 32, 24), (8, "Q8_0", 32, 34), (9, "Q8_1", 32, 40), (10, "Q2_K", 256, 84), (11, "Q3_K", 256, 110)),
    *((12, "Q4_K", 256, 144), (13, "Q5_K", 256, 176), (14, "Q6_K", 256, 210), (15, "Q8_K", 256, 292)),
    *((16, "IQ2_XXS", 256, 66), (17, "IQ2_XS", 256, 74), (18, "IQ3_XXS", 256, 98), (19, "IQ1_S", 256, 50)),
    *((20, "IQ4_NL", 32, 18), (21, "IQ3_S", 256, 110), (22, "IQ2_S", 256, 82), (23, "IQ4_XS", 256, 136)),
    *((24, "I8", 1, 1), (25, "I16", 1, 2), (26, "I32", 1, 4), (27, "I64", 1, 8), (28, "F64", 1, 8)),
    *((29, "IQ1_M", 256, 56), (30, "BF16", 1, 2), (34, "TQ1_0", 256, 54), (35, "TQ2_0", 256, 66)),
    *((39, "MXFP4", 32, 17), (40, "NVFP4", 64, 36), (41, "Q1_0", 128, 18)),
    (4, "MXFP4", 32, 17),  # as Ollama first numbered it
)
_BLOCKS = {known: (numbers, size) for *names, numbers, size in _TYPES for known in names}


@dataclass(frozen=True)
class Tensor:
    name: str
    dimensions: tuple[int, ...]
    size: int


@dataclass(frozen=True)
class Header:
    """A list of text, or one too long to be a value for each layer, stands in `metadata` as a range of its length."""

    metadata: dict[str, Any]
    tensors: tuple[Tensor, ...]


@dataclass(frozen=True)
class Layout:
    """A header with the bytes that it was read from."""

    header: Header
    order: str
    entries: dict[str, bytes]  # each key with its value
    places: tuple[tuple[bytes, int], ...]  # each tensor's record up to its offset, and that offset
    end: int

    @property
    def alignment(self) -> int:
        alignment = self.header.metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or not 0 < alignment <= MIB:
            raise GpufleetError(f"its header is damaged: the alignment is {describe(alignment)}.")
        return alignment

    @property
    def data_start(self) -> int:
        return self.end + -self.end % self.alignment


def tensor(name: str, dimensions: Sequence[int], kind: int | str) -> Tensor:
    if kind not in _BLOCKS:
        raise GpufleetError(f"tensor {describe(name)} is of the unknown type {describe(kind)}.")
    numbers, size = _BLOCKS[kind]
    return Tensor(name, tuple(dimensions), math.prod(dimensions) * size // numbers)


class _Reader:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.read, self.data, self.at, self.order, self.strings = read, bytearray(), 0, "<", 0

    def skip(self, size: int) -> int:
        """Move on, and return where those bytes start."""
        start, self.at = self.at, self.at + size
        if self.at > MOST_HEADER_BYTES:
            raise GpufleetError(f"its header is damaged, or over the limit of {MOST_HEADER_BYTES // MIB} MiB.")
        while len(self.data) < self.at:
            if not (block := self.read(_CHUNK)):
                raise GpufleetError("it ends inside its header. Download it again.")
            self.data += block
        return start

    def unpack(self, layout: str) -> tuple[Any, ...]:
        layout = self.order + layout
        return struct.unpack_from(layout, self.data, self.skip(struct.calcsize(layout)))

    def text(self) -> str:
        start = self.skip(self.unpack("Q")[0])
        return self.data[start : self.at].decode(errors="replace")

    def value(self) -> Any:
        (kind,) = self.unpack("I")
        if kind == _ARRAY:
            return self._array(*self.unpack("IQ"))
        return self.text() if kind == _STRING else self.unpack(self._layout(kind))[0]

    def _array(self, kind: int, length: int) -> Sequence[Any]:
        if kind == _STRING:
            self.strings += length
            if self.strings > MOST_STRINGS:
                raise GpufleetError(f"its header is damaged, or over the limit of {MOST_STRINGS} strings.")
            size_at = struct.Struct(self.order + "Q").unpack_from
            for __ in range(length):
                self.skip(size_at(self.data, self.skip(8))[0])
        elif length <= MOST_LAYERS:
            return self.unpack(f"{length}{self._layout(kind)}")
        else:
            self.skip(length * struct.calcsize(self.order + self._layout(kind)))
        return range(length)

    @staticmethod
    def _layout(kind: int) -> str:
        if kind not in _SCALARS:
            raise GpufleetError(f"its header is damaged: a value is of the type {kind}.")
        return _SCALARS[kind]

    def entry(self) -> tuple[str, Any, bytes]:
        start = self.at
        return self.text(), self.value(), bytes(self.data[start : self.at])

    def tensor(self) -> tuple[Tensor, tuple[bytes, int]]:
        start = self.at
        name, (rank,) = self.text(), self.unpack("I")
        if rank > 8:
            raise GpufleetError(f"its header is damaged: a tensor has {rank} dimensions.")
        *dimensions, kind, offset = self.unpack(f"{rank}QIQ")
        return tensor(name, dimensions, kind), (bytes(self.data[start : self.at - 8]), offset)


def read_header(read: Callable[[int], bytes]) -> Header:
    """`read` gives the next bytes, as a file's does. It is asked for at most 256 KiB beyond the header."""
    return read_layout(read).header


def read_layout(read: Callable[[int], bytes]) -> Layout:
    reader = _Reader(read)
    if reader.unpack("4s") != (b"GGUF",):
        raise GpufleetError("it is not a GGUF file.")
    (version,) = reader.unpack("I")
    if version == 3 << 24:
        reader.order = ">"
    elif version not in (2, 3):
        raise GpufleetError(f"it is of GGUF version {version}, and only 2 and 3 are read. Convert the model again.")
    tensors, keys = reader.unpack("QQ")
    if max(tensors, keys) > MOST_ENTRIES:
        raise GpufleetError(f"its header claims {keys} keys and {tensors} tensors; the limit is {MOST_ENTRIES}.")
    entries = [reader.entry() for __ in range(keys)]
    listed = [reader.tensor() for __ in range(tensors)]
    header = Header({name: value for name, value, __ in entries}, tuple(it for it, __ in listed))
    written = {name: data for name, __, data in entries}
    return Layout(header, reader.order, written, tuple(place for __, place in listed), reader.at)
