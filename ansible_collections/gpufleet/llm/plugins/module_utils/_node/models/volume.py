"""Keeping a node's models on a disk of their own, which is formatted only when it is blank."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._model.errors import GpufleetError
from ..._model.kinds import MODEL_VOLUME
from ..._model.quantities import MIB
from ..._model.schema import read_with
from ..host.commands import run
from ..host.files import locked, make_folder, read_text, write_atomic
from ..machine import Machine

FSTAB = Path("/etc/fstab")
APPEARS_WITHIN_S = 60
_FILE_SYSTEMS = ("ext4", "ext3", "xfs", "btrfs")
# Servers start after it is mounted, but a volume that is missing does not stop the boot.
_OPTIONS = "defaults,nofail,x-systemd.before=local-fs.target,x-systemd.device-timeout=60s"


def _find(volume: str, patience: float) -> Path:
    deadline = time.monotonic() + patience
    while True:
        # A virtio disk's serial number is the first 20 characters of the volume's id.
        links = [Path(volume)] if volume.startswith("/") else Path("/dev/disk/by-id").glob(f"*{volume[:20]}*")
        found = {it.resolve() for it in links if it.is_block_device() and not re.search(r"-part\d+$", it.name)}
        if len(found) > 1:
            raise GpufleetError(f"several disks have the id {volume}. Give the path of one.")
        if found:
            return found.pop()
        if time.monotonic() >= deadline:
            raise GpufleetError(f"the model volume {volume} is no disk of this node. Attach it, and run again.")
        time.sleep(0.5)


def _signature(device: Path) -> dict[str, str]:
    lines = run("blkid", "--probe", "--output", "export", str(device), check=False).splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)


def _is_blank(device: Path) -> bool:
    """A damaged file system has no signature either, so the ends must be all zeros."""
    with device.open("rb") as disk:
        head = disk.read(8 * MIB)
        disk.seek(max(0, disk.seek(0, os.SEEK_END) - MIB))
        return not (head + disk.read()).strip(b"\0")


def _escaped(folder: Path) -> str:
    return re.sub(r"[ \t\n\\]", lambda it: f"\\{ord(it[0]):03o}", str(folder))


def _check_usable(device: Path, folder: Path, found: Mapping[str, str], *, mounted: bool) -> None:
    if not mounted and os.path.ismount(folder):
        raise GpufleetError(f"another disk is mounted at {folder}. Unmount it, and run again.")
    if not mounted and any(files for _path, _folders, files in os.walk(folder)):
        raise GpufleetError(f"{folder} has files, which the model volume would hide. Move them away, and run again.")
    if found.get("TYPE") not in _FILE_SYSTEMS and not _is_blank(device):
        holds = found.get("TYPE") or ("a partition table" if "PTTYPE" in found else "data of no known kind")
        raise GpufleetError(
            f"the model volume {device} holds {holds}, so it was neither formatted nor mounted. "
            f"If nothing on it is needed, run `mkfs.ext4 {device}` on the node."
        )


def _fstab_with(folder: Path, found: Mapping[str, str]) -> str:
    lines = (read_text(FSTAB) or "").splitlines()
    ours = f"UUID={found.get('UUID')} {_escaped(folder)} {found.get('TYPE')} {_OPTIONS} 0 2"
    if ours not in lines:
        lines = [it for it in lines if it.lstrip().startswith("#") or it.split()[1:2] != [_escaped(folder)]] + [ours]
    return "\n".join(lines) + "\n"


def _has_grown(device: Path, found: Mapping[str, str]) -> bool:
    if found.get("TYPE") != "ext4":
        return False
    stated = dict(re.findall(r"^Block (count|size):\s+(\d+)", run("dumpe2fs", "-h", str(device)), re.MULTILINE))
    with device.open("rb") as disk:
        # ext4 leaves a last, small block group unused.
        return disk.seek(0, os.SEEK_END) - int(stated["count"]) * int(stated["size"]) >= 128 * MIB


def _converge(device: Path, folder: Path, *, dry_run: bool) -> list[str]:
    found = _signature(device)
    targets = run("findmnt", "--list", "-no", "TARGET", "--source", str(device), check=False).splitlines()
    mounted = str(folder) in targets
    if targets and not mounted:
        raise GpufleetError(f"the model volume {device} is in use at {targets[0]}. Unmount it, or give another.")
    _check_usable(device, folder, found, mounted=mounted)
    steps = []
    if found.get("TYPE") not in _FILE_SYSTEMS:
        steps.append(f"format {device}")
        if not dry_run:
            run("mkfs.ext4", "-q", "-m", "0", "-L", "gpufleet-models", str(device), timeout=1800)
            found = _signature(device)
    if not mounted:
        steps.append(f"mount {device} at {folder}")
        if not dry_run:
            run("mount", "-t", found["TYPE"], str(device), str(make_folder(folder)))
    if (fstab := _fstab_with(folder, found)) != read_text(FSTAB):
        steps.append(f"add {folder} to {FSTAB}")
        if not dry_run:
            write_atomic(FSTAB.resolve(), fstab, 0o644)
    if _has_grown(device, found):
        steps.append(f"grow the file system on {device}")
        if not dry_run:
            run("resize2fs", str(device), timeout=1800)
    return steps


def mount_volume(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    volume = read_with(MODEL_VOLUME, args.get("volume"), "volume")
    if os.geteuid():
        raise GpufleetError("mounting the model volume needs root. Use become.")
    device, folder = _find(volume, 0 if machine.read_only else APPEARS_WITHIN_S), machine.state.root / "models"
    if machine.read_only:
        steps = _converge(device, folder, dry_run=True)
    else:
        machine.state.create()
        with locked(machine.state.root / "volume.lock"):
            steps = _converge(device, folder, dry_run=False)
    diff = {"prepared": "\n".join(steps)}
    return {"changed": bool(steps), "summary": steps, "device": str(device), "path": str(folder), "diff": diff}
