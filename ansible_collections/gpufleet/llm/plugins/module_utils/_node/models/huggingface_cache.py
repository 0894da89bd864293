"""A store in the layout of Hugging Face's own cache, so that an existing one serves and other tools can read ours."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._engines.huggingface.adapters import ADAPTER_CONFIG, adapter_files, pick_adapter
from ..._engines.huggingface.layouts import files_of
from ..._model.errors import GpufleetError
from ..host.files import make_folder, read_text, remove_tree, require_space, write_atomic

MARK = ".gpufleet"  # in the folder of a repository that gpufleet fetched
_LEFT_OUT = ".gpufleet-without-"  # in a snapshot, before a layout: its files, which the first fetch did not need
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


def is_whole_adapter(folder: Path) -> bool:
    return bool(adapter_files([path.name for path in folder.glob("adapter_*") if path.is_file()]))


@dataclass(frozen=True)
class Contents:
    """What a server needs of a repository or a folder."""

    pick: Callable[[Sequence[str], str], list[str]]
    is_whole: Callable[[Path], bool]
    spare: str | None = None  # a layout of the weights that it does not read
    takes_any_layout: bool = True

    def to_download(self, names: Sequence[str], source: str) -> list[str]:
        spare = files_of(self.spare, names)
        return [name for name in self.pick(names, source) if name not in spare]

    def is_in(self, snapshot: Path) -> bool:
        """With no note of anything left out, what is there is all that there is."""
        notes = () if self.takes_any_layout else snapshot.glob(f"{_LEFT_OUT}*")
        needed = (name for it in notes if it.name != f"{_LEFT_OUT}{self.spare}" for name in it.read_text().splitlines())
        return self.is_whole(snapshot) and all((snapshot / name).is_file() for name in needed)


MODEL, ADAPTER = Contents(pick_files, is_whole), Contents(pick_adapter, is_whole_adapter)


def _git_digest(path: Path) -> str:
    data = path.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


class CachedRepository:
    def __init__(self, store: Path, name: str) -> None:
        self.name, self.folder = name, store / f"models--{name.replace('/', '--')}"

    def commit(self, revision: str | None) -> str | None:
        named = (read_text(self.folder / "refs" / (revision or "main")) or revision or "").strip()
        return named if re.fullmatch(r"[0-9a-f]{40}", named) else None

    def snapshot(self, revision: str | None) -> Path:
        return self.folder / "snapshots" / str(self.commit(revision))

    def has(self, revision: str | None, contents: Contents = MODEL) -> bool:
        return self.commit(revision) is not None and contents.is_in(self.snapshot(revision))

    def fetch(self, revision: str | None, env: Mapping[str, str], contents: Contents) -> None:
        """Add a snapshot beside the others, or add to one. Files that it shares with them are not fetched again."""
        from .huggingface import Repository  # most runs download nothing

        # A branch must not move under a server that runs on other files of it.
        at = self.commit(revision) if self.has(revision) or self.has(revision, ADAPTER) else revision
        repository = Repository(f"hf://{self.name}{f'@{at}' if at else ''}", env)
        commit = repository.pin()
        listed = {file.path: file for file in repository.files()}
        blobs, snapshot = self.folder / "blobs", self.folder / "snapshots" / commit
        picked = contents.pick(list(listed), repository.source)
        left_out = files_of(contents.spare, picked)
        if any((snapshot / name).is_symlink() for name in left_out):
            left_out = []  # half of a layout would keep the snapshot from being whole
        wanted = [listed[name] for name in picked if name not in left_out]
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
        if left_out:
            write_atomic(make_folder(snapshot) / f"{_LEFT_OUT}{contents.spare}", "\n".join(left_out), 0o644)
        # The configuration goes last, since it is what makes a snapshot count as there.
        for link in sorted(links, key=lambda link: link.name in (*_CONFIGS, ADAPTER_CONFIG)):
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
