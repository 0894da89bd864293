"""Ollama's model store as files, and gpufleet's record of what it put there."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..._engines.ollama.engine import manifest_path
from ..._model.errors import SpecError
from ..._model.kinds import Verbatim
from ..._model.schema import MOST_ITEMS, REQUIRED, ListOf, Record, Text, key, plain, read
from ..._model.server import Server
from ..host.files import locked, make_folder, read_text, write_atomic
from ..state import State


@dataclass(frozen=True)
class Fetched:
    manifest: str = key(Verbatim(), "The manifest that came of it.", REQUIRED)
    source: str | None = key(Verbatim(), "The spec's `from`; null for a registry.")
    signature: str | None = key(Text(), "A hash of the source files' sizes and times.")
    content: str | None = key(Text(), "A hash of their bytes.")


@dataclass(frozen=True)
class ModelRecord:
    store: str = key(Verbatim(), "The store's folder.", REQUIRED)
    name: str = key(Text(), "The model's name.", REQUIRED)
    current: Fetched | None = key(Record(Fetched, lenient=True), "What is served under the name.")
    staged: Fetched | None = key(Record(Fetched, lenient=True), "Its successor, until a server has verified it.")
    retired: tuple[str, ...] = key(
        ListOf(Text(), MOST_ITEMS), "Blobs of its earlier versions, kept until a clean-up.", ()
    )


def blobs_of(manifest: str | None) -> dict[str, int] | None:
    try:
        data = json.loads(manifest or "")
        layers = [layer for layer in (data.get("config"), *data["layers"]) if layer and layer["digest"]]
        return {layer["digest"].replace(":", "-"): layer["size"] for layer in layers}
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _retiring(record: ModelRecord, *versions: Fetched | None) -> tuple[str, ...]:
    return tuple(sorted({*record.retired, *(blob for it in versions if it for blob in blobs_of(it.manifest) or ())}))


class Store:
    def __init__(self, state: State, server: Server) -> None:
        self.folder = state.store(server)
        self.blobs = self.folder / "blobs"
        written, real = (
            state.root / "models" / "records" / hashlib.sha256(bytes(it)).hexdigest()[:16]
            for it in (self.folder, state.store(state.with_real_store(server)))
        )
        # Earlier releases kept a record for each path to a store.
        self.records_folder = written if written.exists() else real

    def _manifest_file(self, name: str) -> Path:
        """Ollama ignores case in names, and keeps the spelling that it saw first."""
        path = self.folder / "manifests"
        for part in str(manifest_path(name)).split("/"):
            siblings = os.listdir(path) if path.is_dir() and not (path / part).exists() else ()
            path /= next((sibling for sibling in siblings if sibling.lower() == part.lower()), part)
        return path

    def is_whole(self, manifest: str | None) -> bool:
        blobs = blobs_of(manifest)
        try:
            return blobs is not None and all((self.blobs / blob).stat().st_size == size for blob, size in blobs.items())
        except FileNotFoundError:
            return False

    def manifest(self, name: str) -> str | None:
        """None unless the model is wholly there."""
        text = read_text(self._manifest_file(name))
        return text if self.is_whole(text) else None

    def is_foreign(self, name: str) -> bool:
        """Whether the name has a model that gpufleet did not put there."""
        manifest, record = self.manifest(name), self.record(name)
        return manifest is not None and all(it.manifest != manifest for it in (record.current, record.staged) if it)

    def put(self, name: str, manifest: str) -> None:
        with self.keeping_owner():
            file = self._manifest_file(name)
            make_folder(file.parent)
            write_atomic(file, manifest, 0o644)

    def drop(self, name: str) -> None:
        file = self._manifest_file(name)
        if file.exists():
            file.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                file.parent.rmdir()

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
        """Delete those of these blobs that no manifest and no staged model has."""
        manifests = [read_text(file) for file in self.folder.glob("manifests/*/*/*/*")]
        manifests += [record.staged.manifest for record in self.records() if record.staged]
        for blob in blobs.difference(*(blobs_of(manifest) or () for manifest in manifests)):
            (self.blobs / blob).unlink(missing_ok=True)

    def delete(self, record: ModelRecord) -> None:
        if self.manifest(record.name) and not self.is_foreign(record.name):
            self.drop(record.name)
        self.save(ModelRecord(record.store, record.name))
        self.release(set(_retiring(record, record.current, record.staged)))

    def drop_retired(self, record: ModelRecord) -> None:
        self.release(set(record.retired))
        self.save(replace(record, retired=()))

    def stage(self, name: str, fetched: Fetched) -> None:
        record = self.record(name)
        self.save(replace(record, staged=fetched, retired=_retiring(record, record.staged)))

    def promote(self, name: str) -> None:
        """Serve the staged model under the name."""
        record = self.record(name)
        if record.staged:
            self.put(name, record.staged.manifest)
            self.save(replace(record, current=record.staged, staged=None, retired=_retiring(record, record.current)))
