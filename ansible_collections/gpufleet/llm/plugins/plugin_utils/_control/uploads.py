"""Models that are copied from the controller: their files, and which of them a node lacks."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from stat import S_ISREG

from ...module_utils._engines.gguf_files import parts_of
from ...module_utils._model.errors import GpufleetError, SpecError
from ...module_utils._model.orders import Upload
from ...module_utils._model.requests import Model
from ...module_utils._node.host.files import file_digest

Digests = Mapping[str, str]  # the SHA-256 of each file that a node has


@cache
def _digest(path: Path, _signature: str) -> str:
    return file_digest(path)


def _is_hidden(name: str) -> bool:
    """No engine loads such a file."""
    return "/." in name


@dataclass(frozen=True)
class Source:
    model: Model
    files: Mapping[str, Path]  # by their path in the node's folder
    signature: str

    def upload(self, has: Digests, owner: str | None = None) -> Upload:
        kept = tuple(
            name for name, path in self.files.items() if name in has and has[name] == _digest(path, self.signature)
        )
        sizes = {name: path.stat().st_size for name, path in self.files.items() if name not in kept}
        return Upload(self.model, self.signature, kept, sizes, owner=owner)

    def differs(self, has: Digests) -> bool:
        upload = self.upload(has)
        return not all(map(_is_hidden, (*upload.sizes, *has.keys() - upload.kept)))


def _raise(error: OSError) -> None:
    raise error


def source_of(model: Model) -> Source:
    """A folder that is read in part, or is empty as an unmounted share would be, must not empty the nodes' copies."""
    source = Path(str(model.source)).expanduser().absolute()
    try:
        if not source.exists():
            raise GpufleetError(f"model {model.name}: {source} does not exist on the controller. Put it there.")
        walk = os.walk(source, onerror=_raise, followlinks=True) if source.is_dir() else ()
        found = [Path(folder, name) for folder, __, names in walk for name in names] or [source]
        inside = {path: part for path in sorted(found) if ".git" not in (part := path.relative_to(source)).parts}
        # stat raises for a broken link. A hidden one is an editor's lock.
        inside = {path: part for path, part in inside.items() if path.exists() or not _is_hidden(f"/{part}")}
        files = {str(model.upload_name / part): path for path, part in inside.items() if S_ISREG(path.stat().st_mode)}
        if source.is_file():  # one part of a GGUF stands for them all
            files = {str(model.upload_name.with_name(it)): source.with_name(it) for it in parts_of(source.name)}
        seen = [(name, path.stat().st_size, path.stat().st_mtime_ns) for name, path in files.items()]
    except OSError as error:
        raise GpufleetError(f"model {model.name}: {error.filename} cannot be read: {error.strerror}.") from None
    if all(map(_is_hidden, files)):
        raise GpufleetError(f"model {model.name}: {source} on the controller has no files. Put them there.")
    return Source(model, files, hashlib.sha256(repr(seen).encode()).hexdigest()[:16])


def files_of(upload: Upload) -> list[Path]:
    """Those to send, in order."""
    files = source_of(upload.model).files
    return [files[name] for name in upload.sizes if name in files]


def signatures(models: Iterable[Model], path: str) -> list[str]:
    """As a resource's inputs, they make a changed file a change of the resource."""
    try:
        return [source_of(model).signature for model in models if model.copy]
    except GpufleetError as error:
        raise SpecError([(path, str(error))]) from None
