"""Reading the parts of a GGUF model as one file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..._engines.headers.gguf import Layout, read_layout
from ..._engines.headers.gguf_join import join
from ..._model.errors import GpufleetError
from .header_files import about


def _layout(path: Path) -> Layout:
    with about(path), path.open("rb") as file:
        return read_layout(file.read)


def joined(paths: Sequence[Path], block_size: int) -> Iterator[bytes]:
    header, spans = join([_layout(path) for path in paths])
    sizes = [path.stat().st_size for path in paths]
    if short := next((it for it in spans if it.start + it.size > sizes[it.part]), None):
        raise GpufleetError(f"{paths[short.part]} is cut short. Download it again.")
    yield header
    for span in spans:
        with paths[span.part].open("rb") as file:
            file.seek(span.start)
            for done in range(0, span.size, block_size):
                yield file.read(min(block_size, span.size - done))
        yield bytes(span.padding)
