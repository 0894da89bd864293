"""A model's files on the node's disk, and how a change to them is noticed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..host.files import file_digest
from ..state import State


def hash_of(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def content_of(digests: Mapping[str, str]) -> str:
    return hash_of(dict(digests))


def local_path(state: State, model: Model) -> Path:
    return state.root / model.upload_folder / model.upload_name if model.copy else Path(str(model.source))


def files_under(folder: Path) -> list[str]:
    return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]


class PathSource:
    in_place = False  # its files are linked to, and not copied

    def __init__(self, state: State, model: Model) -> None:
        self.model, self.path = model, local_path(state, model)

    def files(self) -> dict[str, Path]:
        """Those that the engine needs, by the name that it knows each under."""
        raise NotImplementedError

    def absence(self) -> GpufleetError:
        if self.model.copy:
            return GpufleetError(
                f"{self.model.source} has not been copied here: the deploy playbook and Pulumi do that."
            )
        return GpufleetError(f"{self.path} does not exist on this node. Put it there, or add copy: true to send it.")

    def signature(self) -> str:
        return hash_of({name: (path.stat().st_size, path.stat().st_mtime_ns) for name, path in self.files().items()})

    def content(self) -> str:
        if self.in_place:
            return hash_of([str(self.path), self.signature()])
        return content_of({name: file_digest(path) for name, path in self.files().items()})
