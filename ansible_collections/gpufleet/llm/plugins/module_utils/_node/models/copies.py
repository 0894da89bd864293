"""Copies of models, named by content: a source that is overwritten leaves the running server its files."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from ..._engines.copies import SERVED, served_link
from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.revision import Revision
from ..._model.stored import Stored
from ..host.files import locked, make_folder, read_text, remove_tree, require_space, write_atomic
from .base import Deletable, EngineClient
from .sources import PathSource

LISTING = ".gpufleet-sizes"  # in a copy


def is_as_listed(copy: Path) -> bool:
    sizes = _read_note(copy / LISTING)
    return bool(sizes) and all((copy / it).is_file() and (copy / it).stat().st_size == sizes[it] for it in sizes)


def writing(store: Path) -> AbstractContextManager[None]:
    return locked(make_folder(store / ".gpufleet") / "lock")


def _read_note(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path) or ""))
    except (ValueError, TypeError):
        return {}


def _link(link: Path, target: Path) -> None:
    link.unlink(missing_ok=True)
    # Relative, because a container sees the store at another path.
    link.symlink_to(os.path.relpath(target.resolve(), make_folder(link.parent).resolve()))


def _copy(source: Path, target: Path) -> None:
    make_folder(target.parent)
    shutil.copyfile(source, target)
    with target.open("rb") as file:
        os.fchmod(file.fileno(), 0o644)
        os.fsync(file.fileno())


class ModelCopies:
    """Those of one store. A `key` names a source."""

    def __init__(self, client: EngineClient, store: Path, is_whole: Callable[[Path], bool]) -> None:
        self.client, self.store, self.is_whole = client, store, is_whole
        self.folder = store / ".gpufleet" / "copies"

    def _note(self, key: str) -> Path:
        """What the source held when it was last read."""
        return self.folder / f"{key}.json"

    def _take_note(self, key: str, content: str, source: PathSource | None, signature: str) -> None:
        old = _read_note(self._note(key))
        note = {"source": str(source.path) if source else "", "signature": signature, "content": content}
        write_atomic(
            self._note(key), json.dumps({**note, "proven": old.get("proven", old.get("content")) if source else None})
        )

    def settle(self, revision: Revision, model: Model, key: str) -> None:
        note, served = _read_note(self._note(key)), self.served_by(revision, model).name
        if note and note.get("proven") != served:
            write_atomic(self._note(key), json.dumps({**note, "proven": served}))

    def _noted(self, key: str, which: str) -> Path | None:
        content = _read_note(self._note(key)).get(which)
        return self.folder / content if content and self.is_whole(self.folder / content) else None

    def last(self, key: str) -> Path | None:
        """The one that last served. The newest may be one that a change has rejected."""
        return self._noted(key, "proven") or self._noted(key, "content")

    def current(self, key: str, source: PathSource | None) -> Path | None:
        """The copy of what the source holds now, or that last served before it went."""
        if source and not source.path.exists():
            return self.last(key)
        last = self._noted(key, "content")
        if last is None or source is None:
            return last
        signature = source.signature()
        if signature != _read_note(self._note(key)).get("signature"):
            if source.content() != last.name:
                return None
            self.client.untidy = True
            if not self.client.read_only:  # touched only: spare the next run the hashing
                self._take_note(key, last.name, source, signature)
        return last

    def check(self, source: PathSource) -> None:
        size = sum(path.stat().st_size for path in source.files().values())
        require_space(self.folder, 0 if source.in_place else size, "copying it")

    def adopt(
        self, key: str, scratch: Path, content: str, source: PathSource | None = None, signature: str = ""
    ) -> Path:
        """Make a copy of a folder beside the others, unless there is one of that content."""
        if not self.is_whole(self.folder / content):
            sizes = {str(it.relative_to(scratch)): it.stat().st_size for it in scratch.rglob("*") if it.is_file()}
            write_atomic(scratch / LISTING, json.dumps(sizes), 0o644)
            remove_tree(self.folder / content)
            scratch.rename(self.folder / content)
        remove_tree(scratch)
        self._take_note(key, content, source, signature)
        return self.folder / content

    def add(self, key: str, source: PathSource) -> Path:
        scratch, signature, content = self.folder / "incomplete", source.signature(), source.content()
        if not self.is_whole(self.folder / content):
            remove_tree(scratch)
            for name, path in source.files().items():
                if source.in_place:
                    _link(scratch / name, path)
                else:
                    _copy(path, scratch / name)
            if source.signature() != signature:
                raise GpufleetError(f"{source.path} changed while it was being copied. Run again.")
        return self.adopt(key, scratch, content, source, signature)

    def served_by(self, revision: Revision, model: Model) -> Path:
        return (self.store / served_link(revision, model)).resolve()

    def serve(self, revision: Revision, model: Model, copy: Path) -> None:
        _link(self.store / served_link(revision, model), copy)

    def has_changed(self, revision: Revision, model: Model, key: str, source: PathSource) -> bool:
        """Whether the source now holds something else than the generation serves."""
        if not source.path.exists():
            self.client.warnings.append(f"model {model.name}: {source.path} is gone; the copy in the store is used.")
            return False
        try:
            current = self.current(key, source)
        except GpufleetError:
            return True
        return current is None or current.resolve() != self.served_by(revision, model)

    def release(self, revision: Revision) -> None:
        remove_tree(self.store / SERVED / revision.generation)

    def _delete(self, copy: Path, sources: Sequence[str]) -> None:
        """Unless another run has made it again since it was listed with these sources."""
        with writing(self.store):
            if set(self._users().get(copy, ((), ()))[0]) <= set(sources):
                remove_tree(copy)

    def _users(self) -> dict[Path, tuple[list[str], list[str]]]:
        """For each copy, the sources that it is the last of or stands in for, and the generations that serve it."""
        found: dict[Path, tuple[list[str], list[str]]] = {it: ([], []) for it in sorted(self.folder.glob("*/"))}
        for note in self.folder.glob("*.json"):
            noted = _read_note(note)
            stands_in = noted.get("proven") if not os.path.exists(noted.get("source", "")) else None
            for content in filter(None, {noted.get("content"), stands_in}):
                found.get(self.folder / content, ([], []))[0].append(note.stem)
        for link in self.store.glob(f"{SERVED}/*/*"):
            found.get(link.resolve(), ([], []))[1].append(link.parent.name)
        return {path: users for path, users in found.items() if path.is_dir()}

    def stored(self, noun: str) -> Iterator[Deletable]:
        for copy, (sources, generations) in self._users().items():
            keys = (*sources, *generations)
            model = Stored(f"{noun} {copy.name}", "model", f"{noun} {copy.name[:12]}", keys, replaceable=True)
            yield model, partial(self._delete, copy, sources)
