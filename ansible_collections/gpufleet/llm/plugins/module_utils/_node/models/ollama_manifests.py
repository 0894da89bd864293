"""Where an Ollama store keeps its manifests, in either layout, and which blobs they name.

The first layout has a file for each name in manifests/. The second (Ollama's pull request 16590) has links to blobs in
manifests-v2/, reads the first where it has none, and may give a name a list of manifests, one for each runner.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._engines.ollama.names import REGISTRY, manifest_path
from ..host.files import make_folder, read_text, write_atomic

_FIRST, _SECOND = "manifests", "manifests-v2"
_RUNNERS = ("llamacpp", "ggml")  # in the order that Ollama tries them on Linux
_DAMAGED = (ValueError, KeyError, TypeError, AttributeError)


def _blob(entry: Any) -> str:
    return os.path.basename(str(entry["digest"]).replace(":", "-"))


def _layers(manifest: Any) -> dict[str, int]:
    return {_blob(it): it["size"] for it in (manifest.get("config"), *manifest["layers"]) if it and it["digest"]}


class Manifests:
    def __init__(self, folder: Path) -> None:
        self.folder, self.blobs = folder, folder / "blobs"

    def _file(self, layout: str, name: str) -> Path:
        """Ollama ignores case in names, and keeps the spelling that it saw first."""
        host, *rest = str(manifest_path(name)).split("/")
        if layout == _SECOND:
            host = "ollama.com" if host.lower() == REGISTRY else host.replace(":", "%3A")
        path = self.folder / layout
        for part in (host, *rest):
            siblings = os.listdir(path) if path.is_dir() and not (path / part).exists() else ()
            path /= next((sibling for sibling in siblings if sibling.lower() == part.lower()), part)
        return path

    def _files(self, name: str) -> list[Path]:
        return [it for it in (self._file(_SECOND, name), self._file(_FIRST, name)) if os.path.lexists(it)]

    def _variants(self, manifest: str | None) -> Iterator[Any]:
        """Itself, or those of a list that have been pulled, the one that would run first."""
        data = json.loads(manifest or "")
        ranks = {runner: at for at, runner in enumerate(_RUNNERS)}
        for entry in sorted(data.get("manifests") or [data], key=lambda it: ranks.get(it.get("runner"), len(ranks))):
            if "layers" in entry:
                yield entry
            elif text := read_text(self.blobs / _blob(entry)):
                yield json.loads(text)

    def variants(self, manifest: str | None) -> list[dict[str, int]]:
        """The sizes of each one's blobs. There is none in what is damaged."""
        with contextlib.suppress(*_DAMAGED):
            return [_layers(it) for it in self._variants(manifest)]
        return []

    def runnable(self, manifest: str) -> Any:
        """Of one that is whole."""
        return next(self._variants(manifest))

    def layers(self, manifest: str, kind: str) -> list[str]:
        """The blobs of one kind, in one that is whole."""
        return [_blob(it) for it in self.runnable(manifest)["layers"] if it.get("mediaType", "").endswith(f".{kind}")]

    def blobs_of(self, manifest: str | None) -> set[str]:
        found = {blob for it in self.variants(manifest) for blob in it}
        with contextlib.suppress(*_DAMAGED):
            found.update(_blob(it) for it in json.loads(manifest or "")["manifests"] if "digest" in it)
        return found

    def is_whole(self, manifest: str | None) -> bool:
        variants = self.variants(manifest)
        try:
            return bool(variants) and all((self.blobs / it).stat().st_size == size for it, size in variants[0].items())
        except FileNotFoundError:
            return False

    def holds(self, manifest: str | None, earlier: str | None) -> bool:
        """Whether it is that model still. Loading one may turn its manifest into a list, with a converted copy."""
        if manifest is None or earlier is None:
            return False
        return manifest == earlier or any(it in self.variants(manifest) for it in self.variants(earlier))

    def read(self, name: str) -> str | None:
        """None unless the model is wholly there."""
        return self._whole(self._files(name))

    def last_written(self, name: str) -> str | None:
        """An Ollama that knows only the first layout leaves the second one's entry as it was."""
        return self._whole(sorted(self._files(name), key=lambda it: -it.lstat().st_mtime_ns))

    def _whole(self, files: list[Path]) -> str | None:
        text = read_text(files[0]) if files else None
        return text if self.is_whole(text) else None

    def in_use(self) -> set[str]:
        files = [file for layout in (_FIRST, _SECOND) for file in self.folder.glob(f"{layout}/*/*/*/*")]
        return {blob for file in files for blob in (file.resolve().name, *self.blobs_of(read_text(file)))}

    def write(self, name: str, manifest: str) -> None:
        """In each layout that the store has, as servers of both kinds may share it. Both take plain files."""
        for layout in (_FIRST, _SECOND) if (self.folder / _SECOND).is_dir() else (_FIRST,):
            file = self._file(layout, name)
            make_folder(file.parent)
            write_atomic(file, manifest, 0o644)

    def remove(self, name: str) -> None:
        for file in self._files(name):
            file.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                file.parent.rmdir()
