"""Receiving a model that a front end copies from the controller."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._model.errors import GpufleetError
from ..._model.orders import Compare, Upload
from ..._model.quantities import MIB
from ..._model.schema import read
from .. import progress
from ..host.files import file_digest, locked, make_folder, read_text, require_space, write_atomic
from ..machine import Machine
from .inventory import SIGNATURE, keep


def _files(folder: Path) -> dict[str, Path]:
    return {str(it.relative_to(folder)): it for it in folder.rglob("*") if it.is_file() and it != folder / SIGNATURE}


def compare_uploads(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    """The files of each copy that does not bear its signature."""
    root = machine.state.root
    differing = [it for it, ours in read(Compare, args).signatures.items() if read_text(root / it / SIGNATURE) != ours]
    return {"digests": {it: {name: file_digest(path) for name, path in _files(root / it).items()} for it in differing}}


def _from_input(target: Path, size: int, before: int, total: int) -> None:
    with target.open("wb") as file:
        while file.tell() < size:
            if not file.write(sys.stdin.buffer.read(min(size - file.tell(), MIB))):
                raise GpufleetError(f"{target.name} arrived incomplete. Run again.")
            progress.advance(before + file.tell(), total)


def _from_file(target: Path, staged: str) -> None:
    try:
        os.replace(staged, target)
    except OSError:  # it is on another disk, or in another user's folder
        require_space(target.parent, os.path.getsize(staged), "copying the model")
        shutil.copyfile(staged, target)


def _receive(folder: Path, upload: Upload) -> None:
    if not _files(folder).keys() >= set(upload.kept):
        raise GpufleetError(f"the copy of {upload.model.name} was deleted during this run. Run again.")
    (folder / SIGNATURE).unlink(missing_ok=True)
    for name, path in _files(folder).items():
        if name not in upload.kept:
            path.unlink()
    for empty in sorted((it for it in folder.rglob("*") if it.is_dir() and not _files(it)), reverse=True):
        empty.rmdir()
    done, total = 0, sum(upload.sizes.values())
    require_space(folder, 0 if upload.staged else total, "copying the model")
    for at, (name, size) in enumerate(upload.sizes.items()):
        target = make_folder((folder / name).parent) / Path(name).name
        if upload.staged:
            _from_file(target, f"{upload.staged}/{at}")
        else:
            _from_input(target, size, done, total)
        done += size
    write_atomic(make_folder(folder) / SIGNATURE, upload.signature)


def receive_upload(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves the folder with exactly the files that are kept and those that are sent."""
    upload = read(Upload, args)
    folder = machine.state.root / upload.model.upload_folder
    changed = bool(upload.sizes or _files(folder).keys() - set(upload.kept))
    if not machine.read_only:
        machine.state.create()
        if upload.owner:
            keep(machine, upload.owner, {upload.model.upload_folder})
        with locked(machine.state.root / "uploads.lock"):
            if read_text(folder / SIGNATURE) != upload.signature:  # or else another run has just sent it
                if upload.sizes and not upload.staged:
                    progress.begin(f"copying {upload.model.name}")
                _receive(folder, upload)
    return {"changed": changed}
