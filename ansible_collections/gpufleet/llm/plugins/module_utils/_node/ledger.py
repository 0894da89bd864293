"""The ledger: each instance's last good generation, and its step in flight."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .._model.errors import GpufleetError, SpecError
from .._model.revision import Revision
from .._model.schema import REQUIRED, Choice, Flag, MapOf, Record, Text, key, plain, read_with
from .host.files import read_text, write_atomic
from .state import State

FORMAT = 1
CLAIMED, CUTOVER, COMMITTED = "claimed", "cutover", "committed"


@dataclass(frozen=True)
class Takeover:
    """A foreign server as it was found, so that a rollback can bring it back."""

    runtime: str = key(Text(), "What runs it.", REQUIRED)
    name: str = key(Text(), "Its unit or container.", REQUIRED)
    running: bool = key(Flag(), "Whether it was running.", False)
    revival: str | None = key(Text(), "Its unit's enablement or its container's restart policy; null when it has none.")


@dataclass(frozen=True)
class InFlight:
    id: str = key(Text(r"[0-9a-z]+"), "Names the lock that the running step holds.", REQUIRED)
    phase: str = key(
        Choice(CLAIMED, CUTOVER, COMMITTED), "A crashed step is finished once committed, else undone.", REQUIRED
    )
    new: Revision | None = key(Record(Revision, lenient=True), "What it makes; null for a removal.")
    was_running: bool = key(Flag(), "Whether undoing it must start the good generation again.", False)
    takeover: Takeover | None = key(Record(Takeover, lenient=True), "The foreign server that it stops.")


@dataclass(frozen=True)
class Entry:
    good: Revision | None = key(Record(Revision, lenient=True), "The last generation that was verified.")
    step: InFlight | None = key(Record(InFlight, lenient=True), "The change in flight.")
    retiring: Revision | None = key(
        Record(Revision, lenient=True), "Its predecessor, which runs on while a gateway drains it."
    )

    @property
    def revision(self) -> Revision | None:
        return self.good or (self.step.new if self.step else None)

    @property
    def beside(self) -> Revision | None:
        """The other generation that holds cards and a port."""
        return (self.step.new if self.step and self.good else None) or self.retiring

    @property
    def generations(self) -> list[Revision]:
        return [revision for revision in (self.good, self.step.new if self.step else None, self.retiring) if revision]

    @property
    def lasting(self) -> frozenset[str]:
        """The generations that the end of a step leaves."""
        return frozenset(revision.generation for revision in (self.good, self.retiring) if revision)


def load(state: State) -> dict[str, Entry] | None:
    """By owner/name; None for a ledger that is missing or damaged."""
    path = state.root / "ledger.json"
    try:
        data = json.loads(read_text(path) or "")
        if data["format"] > FORMAT:
            raise GpufleetError(f"{path} has format {data['format']}, from a newer gpufleet. Upgrade this one.")
        entries: dict[str, Entry] = read_with(MapOf(Record(Entry, lenient=True)), data["instances"])
    except (ValueError, KeyError, TypeError, SpecError):
        return None
    return entries


def save(state: State, entries: Mapping[str, Entry]) -> None:
    data = {"format": FORMAT, "instances": plain(dict(sorted(entries.items())))}
    write_atomic(state.root / "ledger.json", json.dumps(data))


def rebuild(revisions: Iterable[Revision]) -> Entry:
    """The entry of an instance that the ledger has lost, from the revisions kept with its generations."""
    found = sorted(revisions, key=lambda revision: revision.generation)
    servers = [revision for revision in found if not revision.fetching]
    verified = [revision for revision in servers if revision.verified_at]
    good = verified[-1] if verified else next(iter(servers), None)
    if found == [good]:
        return Entry(good)
    # Several generations mean that a change was in flight.
    return Entry(good, InFlight("lost", CUTOVER, was_running=good is not None and good.spec.state == "started"))
