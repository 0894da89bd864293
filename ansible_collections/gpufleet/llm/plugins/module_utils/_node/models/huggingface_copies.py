"""Copies of model folders, named by content: a folder that is overwritten leaves the running server its files."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from ..._engines.huggingface.engine import SERVED, served_link, source_id
from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.revision import Revision
from ..host.files import make_folder, read_text, remove_tree, require_space, write_atomic
from ..state import State
from .huggingface_cache import is_whole, pick_files
from .ollama_sources import LocalSource


class FolderSource(LocalSource):
    def files(self) -> dict[str, Path]:
        if not self.path.is_dir():
            super().files()  # says why, for what is missing
            raise GpufleetError(f"{self.path} is a file. Give the folder that holds config.json and the weights.")
        names = [str(path.relative_to(self.path)) for path in self.path.rglob("*") if path.is_file()]
        picked = pick_files(names, str(self.path))
        if not is_whole(self.path):
            raise GpufleetError(f"{self.path} lacks some of its weights. Copy them all.")
        return {name: self.path / name for name in picked}


def _read_note(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(read_text(path) or ""))
    except (ValueError, TypeError):
        return {}


class FolderCopies:
    def __init__(
        self, state: State, store: Path, *, read_only: bool, on_touched: Callable[[], None] = lambda: None
    ) -> None:
        self.state, self.store, self.read_only, self.on_touched = state, store, read_only, on_touched
        self.folder = store / ".gpufleet" / "copies"

    def _note(self, model: Model) -> Path:
        """What the source held when it was last read."""
        return self.folder / f"{source_id(model)}.json"

    def _take_note(self, model: Model, signature: str, content: str) -> None:
        write_atomic(self._note(model), json.dumps({"signature": signature, "content": content}))

    def last(self, model: Model) -> Path | None:
        content = _read_note(self._note(model)).get("content")
        return self.folder / content if content and is_whole(self.folder / content) else None

    def current(self, model: Model) -> Path | None:
        """The copy of what the source holds now, or held before it went."""
        source, last = FolderSource(self.state, model), self.last(model)
        if last is None or not source.path.exists():
            return last
        signature = source.signature()
        if signature != _read_note(self._note(model)).get("signature"):
            if source.content() != last.name:
                return None
            self.on_touched()
            if not self.read_only:  # touched only: spare the next run the hashing
                self._take_note(model, signature, last.name)
        return last

    def check(self, model: Model) -> None:
        files = FolderSource(self.state, model).files()
        require_space(self.folder, sum(path.stat().st_size for path in files.values()), "copying it")

    def add(self, model: Model) -> Path:
        source, scratch = FolderSource(self.state, model), self.folder / "incomplete"
        signature, content = source.signature(), source.content()
        if not is_whole(self.folder / content):
            remove_tree(scratch)
            for name, path in source.files().items():
                make_folder((scratch / name).parent)
                shutil.copyfile(path, scratch / name)
                with (scratch / name).open("rb") as file:
                    os.fchmod(file.fileno(), 0o644)
                    os.fsync(file.fileno())
            if source.signature() != signature:
                raise GpufleetError(f"{source.path} changed while it was being copied. Run again.")
            remove_tree(self.folder / content)
            scratch.rename(self.folder / content)
        self._take_note(model, signature, content)
        return self.folder / content

    def served_by(self, revision: Revision) -> Path:
        return (self.store / served_link(revision)).resolve()

    def serve(self, revision: Revision, copy: Path) -> None:
        link = self.store / served_link(revision)
        link.unlink(missing_ok=True)
        # Relative, because a container sees the store at another path.
        link.symlink_to(os.path.relpath(copy, make_folder(link.parent)))

    def release(self, revision: Revision) -> None:
        remove_tree(self.store / SERVED / revision.generation)

    def delete(self, copy: Path, sources: Sequence[str]) -> None:
        """Unless another run has made it again since it was listed with these sources."""
        if set(self.users().get(copy, ((), ()))[0]) <= set(sources):
            remove_tree(copy)

    def users(self) -> dict[Path, tuple[list[str], list[str]]]:
        """For each copy, the sources that it was last made from, and the generations that serve it."""
        found: dict[Path, tuple[list[str], list[str]]] = {it: ([], []) for it in sorted(self.folder.glob("*/"))}
        for note in self.folder.glob("*.json"):
            found.get(self.folder / _read_note(note).get("content", ""), ([], []))[0].append(note.stem)
        for link in self.store.glob(f"{SERVED}/*/*"):
            found.get(link.resolve(), ([], []))[1].append(link.parent.name)
        return {path: users for path, users in found.items() if path.is_dir()}
