"""Getting a model's files, from the node's disk or from Hugging Face, into Ollama's store as blobs."""

from __future__ import annotations

import contextlib
import fnmatch
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..._engines.gguf_files import parts_of, pick_gguf
from ..._engines.ollama.versions import runs_llama_server
from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from ..._model.requests import Model
from ..._model.server import Server
from .. import progress
from ..host.files import make_folder, remove_tree, require_space
from .ollama_store import Store
from .sources import PathSource, content_of, hash_of

if TYPE_CHECKING:
    from .huggingface import Repository, RepositoryFile

_COMPANIONS = ("*.json", "tokenizer.model", "chat_template.jinja")
_ONE_FILE = "model.gguf"
_BLOCK = 4 * MIB


def pick_files(names: Sequence[str], source: str, file: str | None = None, quant: str | None = None) -> list[str]:
    """Of the files at a source, those that Ollama imports."""
    top = [] if file or quant else [name for name in names if "/" not in name]
    weights = fnmatch.filter(top, "model*.safetensors") or fnmatch.filter(top, "*.safetensors")
    if weights:
        near = [name for name in names if name.count("/") <= 1 and not name.startswith(".")]
        return sorted({*weights, *(name for pattern in _COMPANIONS for name in fnmatch.filter(near, pattern))})
    ggufs = sorted(name for name in top if name.lower().endswith(".gguf"))
    models = [name for name in ggufs if "mmproj" not in name.lower()]
    if len(models) == 1 and parts_of(models[0]) == models:
        return ggufs
    if not (file or any(name.lower().endswith(".gguf") for name in names)):
        raise GpufleetError(f"{source} has no GGUF or safetensors file.")
    parts, projector = pick_gguf(names, source, file, quant)
    return [*parts, projector] if projector else parts


def _room_for(server: Server, sizes: Mapping[str, int], *, downloaded: bool) -> int:
    # A conversion holds the input, a scratch copy and the result at once. From 0.30 a GGUF goes through one too.
    if (server.version and runs_llama_server(server)) or any(name.endswith(".safetensors") for name in sizes):
        return 3 * sum(sizes.values())
    return sum(size * (2 if downloaded and len(parts_of(name)) > 1 else 1) for name, size in sizes.items())


def _grouped(files: Mapping[str, Path]) -> dict[str, list[Path]]:
    """By the name that Ollama gets each under. Before 0.30 it cannot import parts, so they become one file."""
    groups: dict[str, list[Path]] = {}
    for name, path in files.items():
        groups.setdefault(_ONE_FILE if len(parts_of(name)) > 1 else name, []).append(path)
    return groups


def _blocks(paths: Sequence[Path]) -> Iterator[bytes]:
    if len(paths) > 1:
        from .gguf_parts import joined  # few models have a use for it

        yield from joined(paths, _BLOCK)
        return
    with paths[0].open("rb") as file:
        while block := file.read(_BLOCK):
            yield block


def _digest(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def _check_kind(model: Model, files: Mapping[str, Path]) -> None:
    """Ollama would take weights for an adapter, or the other way round, and serve something else than was meant."""
    from ..._engines.headers.gguf import read_header

    is_adapter = "adapter_config.json" in files and "config.json" not in files
    for path in (path for name, path in files.items() if name.lower().endswith(".gguf")):
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise GpufleetError(f"{path} is not a GGUF file. For safetensors, give the folder.")
            file.seek(0)
            with contextlib.suppress(GpufleetError):  # Ollama may know a type of tensor that is newer
                is_adapter |= read_header(file.read).metadata.get("general.type") == "adapter"
    if is_adapter and not model.base:
        raise GpufleetError(f"{model.source} is a LoRA adapter. Name the model that it is for in `base`.")
    if model.base and not is_adapter:
        raise GpufleetError(f"{model.source} is no LoRA adapter, which `from` must be beside `base`. Drop one of them.")


class LocalSource(PathSource):
    def files(self) -> dict[str, Path]:
        if self.path.is_dir():
            found = [*self.path.glob("*"), *self.path.glob("*/*")]
            names = [str(file.relative_to(self.path)) for file in found if file.is_file()]
            return {name: self.path / name for name in pick_files(names, str(self.path))}
        if not self.path.is_file():
            raise self.absence()
        there = [name for name in parts_of(self.path.name) if self.path.with_name(name).is_file()]
        parts = pick_files(there, str(self.path), self.path.name)
        return {name: self.path.with_name(name) for name in parts} if len(parts) > 1 else {_ONE_FILE: self.path}

    def digests(self) -> dict[str, str]:
        return {name: _digest(_blocks(paths)) for name, paths in _grouped(self.files()).items()}

    def content(self) -> str:
        return content_of(self.digests())

    def check(self, store: Store, server: Server) -> None:
        files = self.files()
        _check_kind(self.model, files)
        for paths in _grouped(files).values():
            next(_blocks(paths), None)  # parts that do not go together show before their first byte
        sizes = {name: path.stat().st_size for name, path in files.items()}
        require_space(store.folder, _room_for(server, sizes, downloaded=False), "importing it")

    def add_blobs(self, store: Store) -> dict[str, str]:
        """Copy, never link: the user may overwrite the file in place. Returns SHA-256 by file name."""
        return _copy_in(store, _grouped(self.files()))


def _copy_in(store: Store, groups: Mapping[str, Sequence[Path]]) -> dict[str, str]:
    digests, done, total = {}, 0, sum(path.stat().st_size for paths in groups.values() for path in paths)
    scratch = make_folder(store.blobs) / ".gpufleet-import"
    try:
        for name, paths in groups.items():
            digest = hashlib.sha256()
            with scratch.open("wb") as target:
                for block in _blocks(paths):
                    digest.update(block)
                    done += target.write(block)
                    progress.advance(done, total)
                target.flush()
                os.fsync(target.fileno())
            digests[name] = _add_blob(store, scratch, digest.hexdigest())
    finally:
        scratch.unlink(missing_ok=True)
    return digests


def _add_blob(store: Store, file: Path, digest: str) -> str:
    blob = make_folder(store.blobs) / f"sha256-{digest}"
    if not blob.exists() or blob.stat().st_size != file.stat().st_size:
        file.chmod(0o644)
        file.replace(blob)
    return digest


def picked_on_hub(repository: Repository) -> dict[str, RepositoryFile]:
    listed = {file.path: file for file in repository.files()}
    return {it: listed[it] for it in pick_files(list(listed), repository.source, repository.file, repository.quant)}


def add_huggingface_blobs(store: Store, server: Server, model: Model) -> dict[str, str]:
    from .huggingface import Repository  # most runs download nothing

    repository = Repository(str(model.source), server.whole_env)
    listed = picked_on_hub(repository)
    scratch = store.folder / ".gpufleet-downloads" / hash_of(model.source)[:16]
    begun = sum((scratch / name).stat().st_size for name in listed if (scratch / name).exists())
    room = _room_for(server, {name: file.size for name, file in listed.items()}, downloaded=True) - begun
    require_space(store.folder, room, "downloading it")
    downloaded = repository.download({scratch / name: file for name, file in listed.items()})
    is_one = repository.file and len(listed) == 1
    files = {_ONE_FILE if is_one else name: scratch / name for name in listed}
    try:
        _check_kind(model, files)
    except GpufleetError:
        remove_tree(scratch)
        raise
    digests = {}
    for name, paths in _grouped(files).items():
        if len(paths) > 1:
            digests.update(_copy_in(store, {name: paths}))
        else:
            digests[name] = _add_blob(store, paths[0], downloaded[str(paths[0].relative_to(scratch))])
    remove_tree(scratch)
    return digests
