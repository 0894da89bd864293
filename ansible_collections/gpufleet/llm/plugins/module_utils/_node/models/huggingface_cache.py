"""A store in the layout of Hugging Face's own cache, so that an existing one serves and other tools can read ours."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..._model.errors import GpufleetError
from ..host.files import make_folder, read_text, remove_tree, require_space, write_atomic

MARK = ".gpufleet"  # in the folder of a repository that gpufleet fetched
_CONFIGS = ("config.json", "params.json")
_WEIGHTS = (".safetensors", ".bin", ".pt")  # best first
_OTHER_FORMATS = (".gguf", ".onnx", ".onnx_data", ".h5", ".msgpack", ".ot", ".tflite", ".pth")
_OTHER_FOLDERS = ("original", "onnx", "openvino", "coreml", "metal")


def pick_files(names: Sequence[str], source: str) -> list[str]:
    """Leave out what holds the same weights once more, in another format."""
    top = [name for name in names if "/" not in name]
    kind = next((kind for kind in _WEIGHTS if any(name.endswith(kind) for name in top)), None)
    if kind is None or not any(name in top for name in _CONFIGS):
        raise GpufleetError(f"{source} has no config.json with safetensors or PyTorch weights. For GGUF, use Ollama.")
    spare = (*_OTHER_FORMATS, *((".bin",) if kind == ".safetensors" else ()))
    return sorted(
        name
        for name in names
        if not name.startswith(".") and not name.endswith(spare) and name.partition("/")[0] not in _OTHER_FOLDERS
    )


def is_whole(folder: Path) -> bool:
    """Whether it has a configuration and every shard. An interrupted download leaves some of them."""
    if not any((folder / name).is_file() for name in _CONFIGS):
        return False
    if any((folder / name).is_file() for name in ("model.safetensors", "pytorch_model.bin")):
        return True
    indexes = [path for kind in ("safetensors", "bin") for path in folder.glob(f"*.{kind}.index.json")]
    for index in indexes:
        try:
            shards = set(json.loads(read_text(index) or "")["weight_map"].values())
            if all((folder / name).is_file() for name in shards):
                return True
        except (ValueError, KeyError, TypeError, AttributeError):
            continue
    single = (path for path in folder.iterdir() if path.suffix in _WEIGHTS and "-of-" not in path.name)
    return not indexes and any(path.is_file() for path in single)


def _git_digest(path: Path) -> str:
    data = path.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


class CachedRepository:
    def __init__(self, store: Path, name: str) -> None:
        self.name, self.folder = name, store / f"models--{name.replace('/', '--')}"

    def commit(self, revision: str | None) -> str | None:
        named = (read_text(self.folder / "refs" / (revision or "main")) or revision or "").strip()
        return named if re.fullmatch(r"[0-9a-f]{40}", named) else None

    def has(self, revision: str | None) -> bool:
        commit = self.commit(revision)
        return commit is not None and is_whole(self.folder / "snapshots" / commit)

    def fetch(self, revision: str | None, env: Mapping[str, str]) -> None:
        """Add a snapshot beside the others. Files that it shares with them are not fetched again."""
        from .huggingface import Repository  # most runs download nothing

        repository = Repository(f"hf://{self.name}{f'@{revision}' if revision else ''}", env)
        commit = repository.pin()
        listed = {file.path: file for file in repository.files()}
        blobs, snapshot = self.folder / "blobs", self.folder / "snapshots" / commit
        wanted = [listed[name] for name in pick_files(list(listed), repository.source)]
        if any(file.sha256 and not re.fullmatch(r"[0-9a-f]{64}", file.sha256) for file in wanted):
            raise GpufleetError(f"{repository.endpoint} lists a checksum that is no SHA-256. Check HF_ENDPOINT.")
        wanted = [file for file in wanted if not (snapshot / file.path).exists()]
        lacking = {it.sha256 or it.path: it for it in wanted if not (it.sha256 and (blobs / it.sha256).exists())}
        begun = sum(path.stat().st_size for path in blobs.glob("*.incomplete") if path.stem in lacking)
        require_space(blobs, sum(file.size for file in lacking.values()) - begun, "downloading it")
        make_folder(blobs)
        (self.folder / MARK).touch()
        scratches = {blobs / f"{it.sha256 or f'small-{at}'}.incomplete": it for at, it in enumerate(lacking.values())}
        repository.download(scratches)
        links = {snapshot / file.path: blobs / file.sha256 for file in wanted if file.sha256}
        for scratch, file in scratches.items():
            links[snapshot / file.path] = scratch.replace(blobs / (file.sha256 or _git_digest(scratch)))
        # The configuration goes last, since it is what makes a snapshot count as there.
        for link in sorted(links, key=lambda link: link.name in _CONFIGS):
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(links[link], make_folder(link.parent)))
        if revision != commit:
            ref = self.folder / "refs" / (revision or "main")
            make_folder(ref.parent)
            write_atomic(ref, commit, 0o644)

    def drop(self, snapshots: Sequence[Path]) -> None:
        for snapshot in snapshots:
            remove_tree(snapshot)
        for ref in list(self.folder.glob("refs/**/*")):
            if ref.is_file() and ref.read_text().strip() in [snapshot.name for snapshot in snapshots]:
                ref.unlink()
        used = {path.resolve() for path in self.folder.glob("snapshots/**/*")}
        for blob in list(self.folder.glob("blobs/*")):
            if blob.resolve() not in used:
                blob.unlink()
