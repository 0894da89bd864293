"""What one server gets of one node."""

from __future__ import annotations

from dataclasses import dataclass

from .cards import Binding


@dataclass(frozen=True)
class Allocation:
    node: str
    cpus: float
    memory_mib: int
    devices: tuple[Binding, ...]
    port: int | None
    takes_over: str | None = None
