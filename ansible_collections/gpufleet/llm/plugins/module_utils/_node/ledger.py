"""The ledger: each instance's last good generation, and its step in flight."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from .._engines.registry import engine_for
from .._model.cards import SLICED
from .._model.errors import GpufleetError, SpecError
from .._model.revision import RUNTIME, Revision
from .._model.schema import REQUIRED, Choice, Flag, Record, Text, key, keys_of, plain, read
from .._model.staging import Staging
from .host.files import read_text, write_atomic
from .state import State
from .unreadable import UnreadableRecord, part

FORMAT = 1
CLAIMED, CUTOVER, COMMITTED = "claimed", "cutover", "committed"
IsStamped = Callable[[Revision], bool]


@dataclass(frozen=True)
class Takeover:
    """A foreign server as it was found, so that a rollback can bring it back."""

    runtime: str = key(RUNTIME, "What runs it.", REQUIRED)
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
    staging: Staging | None = key(Record(Staging, lenient=True), "The change across nodes that it is part of.")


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
    def staging(self) -> Staging | None:
        """The change across nodes that it waits for. The new generation knows it too, should the ledger be lost."""
        step = self.step or InFlight()
        return step.staging or (step.new.made_by if step.new else None)

    @property
    def successor(self) -> Revision | None:
        """What that change makes."""
        return self.step.new if self.step and self.staging else None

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


class Ledger(NamedTuple):
    """Its entries are by owner/name."""

    data: Mapping[str, Any]
    entries: Mapping[str, Entry]
    unreadable: Mapping[str, UnreadableRecord]


@lru_cache(maxsize=1)  # an operation asks several times
def _parse(path: Path, text: str) -> Ledger | None:
    try:
        data = json.loads(text)
        if data["format"] > FORMAT:
            raise GpufleetError(f"{path} has format {data['format']}, from a newer gpufleet. Upgrade this one.")
        stored = data["instances"].items()
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    entries, unreadable = {}, {}
    for instance, entry in stored:
        try:
            found = read(Entry, entry, lenient=True)
            for revision in found.generations:
                engine_for(revision.spec)  # it may be a later release's
            entries[instance] = found
        except SpecError as error:
            revisions = (part(entry, "good"), part(entry, "step", "new"), part(entry, "retiring"))
            by_generation = {str(part(it, "generation")): it for it in revisions if isinstance(it, dict)}
            unreadable[instance] = UnreadableRecord(instance, error.lines[0], by_generation)
    return Ledger(data, entries, unreadable)


def read_ledger(state: State) -> Ledger:
    """Empty for one that is missing or damaged."""
    path = state.root / "ledger.json"
    return _parse(path, read_text(path) or "") or Ledger({"instances": {}}, {}, {})


def load(state: State) -> dict[str, Entry]:
    """The entries that can be read."""
    return dict(read_ledger(state).entries)


def save(state: State, entries: Mapping[str, Entry], untouched: Collection[str] = ()) -> None:
    """What is `untouched` or unchanged is written back as it was found."""
    old = read_ledger(state)
    stored = {instance: it for instance, it in old.data["instances"].items() if instance in untouched}
    for instance, entry in entries.items():
        found = old.data["instances"][instance] if instance in old.entries else {}
        later = {name: it for name, it in found.items() if name not in keys_of(Entry)}
        stored[instance] = found if old.entries.get(instance) == entry else {**later, **plain(entry, unknown=True)}
    data = {**old.data, "format": FORMAT, "instances": dict(sorted(stored.items()))}
    write_atomic(state.root / "ledger.json", json.dumps(data))


def rebuild(revisions: Iterable[Revision]) -> Entry:
    """The entry of an instance that the ledger has lost, from the revisions kept with its generations."""
    found = sorted(revisions, key=lambda revision: revision.generation)
    servers = [revision for revision in found if not revision.fetching]
    verified = [revision for revision in servers if revision.verified_at]
    good = verified[-1] if verified else next(iter(servers), None)
    if found == [good]:
        return Entry(good)
    if good is None:  # a first start, which was still fetching
        return Entry(None, InFlight("lost", CUTOVER, found[-1]))
    if found == verified and len(found) == 2:  # a successor is marked only once its step is committed
        return Entry(good, retiring=found[0])
    # Several generations mean that a change was in flight. The other one holds its cards until that is ended.
    other = next((it for it in reversed(servers) if it != good), None)
    return Entry(good, InFlight("lost", CUTOVER, other, was_running=good.spec.state == "started"))


def _has_taken_a_card(new: Revision, old: Revision) -> bool:
    ways = ({one.sharing, other.sharing} for one in new.devices for other in old.devices if one.id == other.id)
    return new.generation > old.generation and any(it.difference(SLICED) for it in ways)


def _unless_unfinished(entry: Entry, everything: Iterable[Revision], is_stamped: IsStamped) -> Entry:
    """A first start that was interrupted is undone if it may have taken the place of a server that was to go."""
    new = entry.good
    # Only a stamp is ever marked as verified. A runtime's own record is not.
    if new is None or new.verified_at or entry.step or not is_stamped(new):
        return entry
    before = (it for it in everything if it.verified_at and it.owner == new.owner and it.generation < new.generation)
    cards = {it.id for it in new.devices}
    is_unfinished = any(it.port == new.port or any(device.id in cards for device in it.devices) for it in before)
    return Entry(None, InFlight("lost", CUTOVER, new)) if is_unfinished else entry


def rebuild_all(lost: Mapping[str, Sequence[Revision]], is_stamped: IsStamped) -> dict[str, Entry]:
    """Of servers that swapped cards, none goes back to a card on which another is kept."""
    everything = [it for revisions in lost.values() for it in revisions]
    entries = {instance: _unless_unfinished(rebuild(found), everything, is_stamped) for instance, found in lost.items()}
    kept = [entry.good for entry in entries.values() if entry.good]
    for taker in kept:  # it grows
        for instance, entry in entries.items():
            if entry.step and entry.good and instance != taker.instance and _has_taken_a_card(taker, entry.good):
                newest = max((it for it in lost[instance] if not it.fetching), key=lambda it: it.generation)
                if newest != entry.good:
                    entries[instance] = Entry(newest, replace(entry.step, new=None))
                    kept.append(newest)
    return entries
