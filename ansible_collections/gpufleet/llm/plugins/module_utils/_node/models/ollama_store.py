"""Ollama's model store as files, and gpufleet's record of what it put there."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..._engines.ollama.names import manifest_path
from ..._model.errors import SpecError
from ..._model.kinds import Verbatim
from ..._model.schema import MOST_ITEMS, REQUIRED, Flag, ListOf, Record, Text, key, plain, read
from ..._model.server import Server
from ..host.files import locked, make_folder, read_text, write_atomic
from ..state import State
from .ollama_manifests import Manifests


@dataclass(frozen=True)
class Fetched:
    manifest: str = key(Verbatim(), "The manifest that came of it.", REQUIRED)
    source: str | None = key(Verbatim(), "The spec's `from`; null for a registry.")
    signature: str | None = key(Text(), "A hash of the source files' sizes and times.")
    content: str | None = key(Text(), "A hash of their bytes.")
    recipe: str | None = key(Text(), "A hash of the spec's base, system, template and parameters.")
    built_on: str | None = key(Verbatim(), "With a recipe, the manifest of its base, or its own before the recipe.")
    has_base: bool = key(Flag(), "It is built on another model, and its source is an adapter.", False)

    @property
    def bare(self) -> Fetched:
        """What a model with no base was before its recipe."""
        return replace(self, manifest=self.built_on or self.manifest, recipe=None, built_on=None)


@dataclass(frozen=True)
class ModelRecord:
    store: str = key(Verbatim(), "The store's folder.", REQUIRED)
    name: str = key(Text(), "The model's name.", REQUIRED)
    current: Fetched | None = key(Record(Fetched, lenient=True), "What is served under the name.")
    staged: Fetched | None = key(Record(Fetched, lenient=True), "Its successor, until a server has verified it.")
    retired: tuple[str, ...] = key(
        ListOf(Text(), MOST_ITEMS), "Blobs of its earlier versions, kept until a clean-up.", ()
    )
    adopted: bool = key(Flag(), "The name had this very model before gpufleet made it, so it may be the user's.", False)


class Store:
    def __init__(self, state: State, server: Server) -> None:
        self.folder = state.store(server)
        self.manifests = Manifests(self.folder)
        self.blobs = self.manifests.blobs
        written, real = (
            state.root / "models" / "records" / hashlib.sha256(bytes(it)).hexdigest()[:16]
            for it in (self.folder, state.store(state.with_real_store(server)))
        )
        # Earlier releases kept a record for each path to a store.
        self.records_folder = written if written.exists() else real

    def manifest(self, name: str) -> str | None:
        """None unless the model is wholly there."""
        return self.manifests.read(name)

    def served(self, name: str) -> Fetched | None:
        """The record of what the name serves, if gpufleet put that there."""
        current = self.record(name).current
        return current if current and self.manifests.holds(self.manifest(name), current.manifest) else None

    def is_foreign(self, name: str) -> bool:
        """Whether the name has a model that gpufleet did not put there."""
        manifest, record = self.manifest(name), self.record(name)
        own = (it for version in (record.current, record.staged) if version for it in (version, version.bare))
        return manifest is not None and not any(self.manifests.holds(manifest, it.manifest) for it in own)

    def put(self, name: str, manifest: str) -> None:
        with self.keeping_owner():
            self.manifests.write(name, manifest)

    def drop(self, name: str) -> None:
        self.manifests.remove(name)

    def _blobs(self, *versions: Fetched | None) -> set[str]:
        manifests = (text for it in versions if it for text in (it.manifest, it.built_on))
        return {blob for text in manifests for blob in self.manifests.blobs_of(text)}

    def _retiring(self, record: ModelRecord, *versions: Fetched | None) -> tuple[str, ...]:
        return tuple(sorted({*record.retired, *self._blobs(*versions)}))

    def _record_file(self, name: str) -> Path:
        return (
            self.records_folder / f"{hashlib.sha256(str(manifest_path(name)).lower().encode()).hexdigest()[:16]}.json"
        )

    @staticmethod
    def _read_record(file: Path) -> ModelRecord | None:
        try:
            return read(ModelRecord, json.loads(read_text(file) or ""), lenient=True)
        except (ValueError, SpecError):
            return None

    def record(self, name: str) -> ModelRecord:
        return self._read_record(self._record_file(name)) or ModelRecord(str(self.folder), name)

    def records(self) -> list[ModelRecord]:
        return list(filter(None, map(self._read_record, sorted(self.records_folder.glob("*.json")))))

    def save(self, record: ModelRecord) -> None:
        make_folder(self.records_folder)
        if record.current or record.staged:
            write_atomic(self._record_file(record.name), json.dumps(plain(record)))
        else:
            self._record_file(record.name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """One download or deletion at a time: a blob has no manifest until its model is whole."""
        with locked(make_folder(self.records_folder) / "store.lock"), self.keeping_owner():
            yield

    @contextlib.contextmanager
    def keeping_owner(self) -> Iterator[None]:
        """What root adds to another user's store belongs to that user, whose own Ollama may come back."""
        owner = self.folder.stat()
        if os.geteuid() != 0 or owner.st_uid == 0:
            yield
            return
        before = {(path, path.lstat().st_ino) for path in self.folder.rglob("*")}
        try:
            yield
        finally:
            for path in self.folder.rglob("*"):
                with contextlib.suppress(FileNotFoundError):
                    if (path, path.lstat().st_ino) not in before:
                        os.lchown(path, owner.st_uid, owner.st_gid)

    def release(self, blobs: set[str]) -> None:
        """Delete those of these blobs that no manifest has, no staged model, and nothing that a model is built on."""
        records = self.records()
        foundations = (it.current.bare for it in records if it.current and it.current.built_on)
        for blob in blobs - self.manifests.in_use() - self._blobs(*foundations, *(it.staged for it in records)):
            (self.blobs / blob).unlink(missing_ok=True)

    def delete(self, record: ModelRecord) -> None:
        blobs = set(self._retiring(record, record.current, record.staged))
        if self.manifest(record.name) and not (record.adopted or self.is_foreign(record.name)):
            blobs |= self.manifests.blobs_of(self.manifest(record.name))
            self.drop(record.name)
        self.save(ModelRecord(record.store, record.name))
        self.release(blobs)

    def drop_retired(self, record: ModelRecord) -> None:
        self.release(set(record.retired))
        self.save(replace(record, retired=()))

    def stage(self, name: str, fetched: Fetched, *, was_foreign: bool = False) -> None:
        record = self.record(name)
        adopted = record.adopted or (was_foreign and record.current is None)
        self.save(replace(record, staged=fetched, retired=self._retiring(record, record.staged), adopted=adopted))

    def promote(self, name: str) -> None:
        """Serve the staged model under the name."""
        record = self.record(name)
        if record.staged:
            self.put(name, record.staged.manifest)
            retired = self._retiring(record, record.current)
            self.save(replace(record, current=record.staged, staged=None, retired=retired))
