"""A change that several nodes make together, in stages. It is made once its first node has committed it."""

from __future__ import annotations

from dataclasses import dataclass

from .schema import MOST_ITEMS, REQUIRED, Choice, Integer, ListOf, Number, Record, Text, key

PREPARE, START, WATCH, COMMIT, HALT, UNDO = "prepare", "start", "watch", "commit", "halt", "undo"
ENDED = "another run has ended its change."


@dataclass(frozen=True)
class Staging:
    name: str = key(Text(), "The server that it makes.", REQUIRED)
    leader: str = key(Text(), "The node that commits first.", REQUIRED)
    term: int = key(Integer(1), "Above that of the server's earlier changes.", REQUIRED)


@dataclass(frozen=True)
class Stage:
    phase: str = key(Choice(PREPARE, START, WATCH, COMMIT, HALT, UNDO), "What the node is to do.", REQUIRED)
    staging: Staging | None = key(Record(Staging), "The change; none in a dry run.")
    restore: tuple[str, ...] = key(ListOf(Text(), MOST_ITEMS), "To prepare: the servers that undoing it starts.", ())
    wait_s: float = key(Number(), "To prepare: how long those may take. To watch: how long to wait; 0 is overdue.", 0)
