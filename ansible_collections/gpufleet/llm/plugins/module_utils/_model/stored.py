"""Data that gpufleet keeps on a node, and that only `purge` or `clean` deletes."""

from __future__ import annotations

from dataclasses import dataclass

from .schema import MOST_ITEMS, REQUIRED, Choice, Flag, ListOf, Text, key


@dataclass(frozen=True)
class Stored:
    id: str = key(Text(), "Names it in orders.", REQUIRED)
    kind: str = key(Choice("model", "volume", "copy"), "A copy is what was sent from the controller.", REQUIRED)
    name: str = key(Text(), "Its name for people.", REQUIRED)
    keys: tuple[str, ...] = key(ListOf(Text(), MOST_ITEMS), "A server whose spec gives one of these needs it.", ())
    used_by: tuple[str, ...] = key(ListOf(Text(), MOST_ITEMS), "The servers that need it now, as OWNER/NAME.", ())
    in_passing: tuple[str, ...] = key(ListOf(Text(), MOST_ITEMS), "Those that need it only until a change ends.", ())
    on_trial: tuple[str, ...] = key(ListOf(Text(), MOST_ITEMS), "Those that need it unless they fall back.", ())
    kept_by: tuple[str, ...] = key(ListOf(Text()), "The owners that have used it, and have not let go of it.", ())
    part_of: str | None = key(Text(), "The id of the model that it is a version of.")
    replaceable: bool = key(Flag(), "Fetching its model anew leaves it behind.", False)
    signature: str | None = key(Text(), "For a copy, a hash of its source's sizes and times.")

    def __str__(self) -> str:
        return {"model": "model ", "volume": "the volumes of ", "copy": "the copy in "}[self.kind] + self.name
