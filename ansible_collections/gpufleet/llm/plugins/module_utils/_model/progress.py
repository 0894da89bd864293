"""What a node tells while it works."""

from __future__ import annotations

from dataclasses import dataclass

from .quantities import format_bytes
from .schema import Integer, Text, key

STDOUT = "stdout"
BYTES = Integer(0, 10**15)


@dataclass(frozen=True)
class Progress:
    server: str | None = key(Text(), "The server that it works for.")
    phase: str = key(Text(), "What it does.", "")
    done: int | None = key(BYTES, "Bytes so far.")
    total: int | None = key(BYTES, "Bytes in all.")

    def line(self, node: str) -> str:
        text = f"{self.server} on {node}: {self.phase}" if self.server else f"{node}: {self.phase}"
        if self.done is None:
            return text
        return f"{text}: {format_bytes(self.done)}" + (f" of {format_bytes(self.total)}" if self.total else "")


def progress_file(state_dir: str, name: str) -> str:
    return f"{state_dir}/steps/{name}.progress"
