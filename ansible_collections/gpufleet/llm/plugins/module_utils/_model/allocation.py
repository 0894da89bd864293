"""What one server gets of one node."""

from __future__ import annotations

from dataclasses import dataclass

from .cards import Binding
from .facts import BINDINGS
from .kinds import Size
from .member import Member
from .schema import REQUIRED, Integer, Number, Record, Text, key


@dataclass(frozen=True)
class Allocation:
    node: str = key(Text(), "The node.", REQUIRED)
    cpus: float = key(Number(), "Cores that it reserves.", 0)
    memory_mib: int = key(Size(), "Memory that it reserves.", 0)
    devices: tuple[Binding, ...] = key(BINDINGS, "Its cards, each with how it is held.", ())
    port: int | None = key(Integer(1, 65535), "Its port.")
    takes_over: str | None = key(Text(), "The foreign unit or container whose cards and port it may have.")
    member: Member | None = key(Record(Member), "Its part in a server that spans nodes.")
