"""Getting a model's files, from the node's disk or from Hugging Face, into Ollama's store as blobs."""

from __future__ import annotations

import fnmatch
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from .. import progress
from ..host.files import make_folder, remove_tree, require_space
from .ollama_store import Store
from .sources import PathSource, hash_of

_COMPANIONS = ("*.json", "tokenizer.model", "chat_template.jinja")


def pick_files(names: Sequence[str], source: str) -> list[str]:
    """Of a folder's files, those that Ollama imports."""
    top = [name for name in names if "/" not in name]
    weights = fnmatch.filter(top, "model*.safetensors") or fnmatch.filter(top, "*.safetensors")
    if weights:
        near = [name for name in names if name.count("/") <= 1 and not name.startswith(".")]
        return sorted({*weights, *(name for pattern in _COMPANIONS for name in fnmatch.filter(near, pattern))})
    ggufs = sorted(name for name in top if name.lower().endswith(".gguf"))
    models = [name for name in ggufs if "mmproj" not in name.lower()]
    if len(models) == 1:
        return ggufs
    if models:
        raise GpufleetError(f"{source} has several GGUF files: {', '.join(models[:10])}. Add one's name to `from`.")
    raise GpufleetError(f"{source} has no GGUF or safetensors file.")


def _room_for(sizes: Mapping[str, int]) -> int:
    # Converting safetensors holds the input, a scratch copy and the result at once.
    return sum(sizes.values()) * (3 if any(name.endswith(".safetensors") for name in sizes) else 1)


class LocalSource(PathSource):
    def files(self) -> dict[str, Path]:
        if self.path.is_dir():
            found = [*self.path.glob("*"), *self.path.glob("*/*")]
            names = [str(file.relative_to(self.path)) for file in found if file.is_file()]
            return {name: self.path / name for name in pick_files(names, str(self.path))}
        if self.path.is_file():
            return {"model.gguf": self.path}
        raise self.absence()

    def check(self, store: Store) -> None:
        files = self.files()
        for name, path in files.items():
            with path.open("rb") as file:
                if name.lower().endswith(".gguf") and file.read(4) != b"GGUF":
                    raise GpufleetError(f"{path} is not a GGUF file. For safetensors, give the folder.")
        require_space(
            store.folder, _room_for({name: path.stat().st_size for name, path in files.items()}), "importing it"
        )

    def add_blobs(self, store: Store) -> dict[str, str]:
        """Copy, never link: the user may overwrite the file in place. Returns SHA-256 by file name."""
        digests, done, total = {}, 0, sum(path.stat().st_size for path in self.files().values())
        scratch = make_folder(store.blobs) / ".gpufleet-import"
        try:
            for name, path in self.files().items():
                digest = hashlib.sha256()
                with path.open("rb") as source, scratch.open("wb") as target:
                    while block := source.read(4 * MIB):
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


def add_huggingface_blobs(store: Store, source: str, env: Mapping[str, str]) -> dict[str, str]:
    from .huggingface import Repository  # most runs download nothing

    repository = Repository(source, env)
    listed = {file.path: file for file in repository.files()}
    if repository.file and repository.file not in listed:
        ggufs = ", ".join(fnmatch.filter(listed, "*.gguf")[:20]) or "none"
        raise GpufleetError(f"{source}: the repository has no such file. Its GGUF files: {ggufs}.")
    names = [repository.file] if repository.file else pick_files(list(listed), source)
    scratch = store.folder / ".gpufleet-downloads" / hash_of(source)[:16]
    begun = sum((scratch / name).stat().st_size for name in names if (scratch / name).exists())
    require_space(store.folder, _room_for({name: listed[name].size for name in names}) - begun, "downloading it")
    digests = repository.download({scratch / name: listed[name] for name in names})
    for name, digest in digests.items():
        _add_blob(store, scratch / name, digest)
    remove_tree(scratch)
    return {"model.gguf": digests[repository.file]} if repository.file else digests
