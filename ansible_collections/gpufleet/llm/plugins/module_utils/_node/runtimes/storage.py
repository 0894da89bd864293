"""A server's volumes and host paths, as mounts that any runtime can make."""

from __future__ import annotations

import grp
import os
import pwd
from dataclasses import dataclass
from pathlib import Path

from ..._engines.sharing import is_capped
from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from ..._model.requests import HostPath, Volume
from ..._model.revision import Revision
from ..host.files import make_folder, require_space
from ..state import State


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    read_only: bool = False
    propagation: str | None = None


def _account(owner: str | None, group: str | None, default: tuple[int, int] = (-1, -1)) -> tuple[int, int]:
    try:
        uid = default[0] if owner is None else int(owner) if owner.isdigit() else pwd.getpwnam(owner).pw_uid
    except KeyError:
        raise GpufleetError(f'this node has no user "{owner}". Create it, or give a numeric id.') from None
    try:
        gid = default[1] if group is None else int(group) if group.isdigit() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise GpufleetError(f'this node has no group "{group}". Create it, or give a numeric id.') from None
    return uid, gid


def _volume_folder(state: State, revision: Revision, volume: Volume) -> Path:
    return state.volumes(revision.instance) / volume.folder / (volume.sub_folder or "")


def mounts_of(state: State, revision: Revision) -> list[Mount]:
    volumes = [Mount(str(_volume_folder(state, revision, volume)), volume.path) for volume in revision.spec.volumes]
    if is_capped(revision):
        volumes.append(Mount(revision.spec.hami_library, revision.spec.hami_library, read_only=True))
    return volumes + [
        Mount(it.path, it.mount or it.path, it.read_only, it.propagation) for it in revision.spec.host_paths
    ]


def check_storage(state: State, revision: Revision) -> None:
    server = revision.spec
    for bound in server.host_paths:
        if not os.path.exists(bound.path):
            _account(bound.owner, bound.group)
    for volume in server.volumes:
        _account(volume.owner, volume.group)
        folder = _volume_folder(state, revision, volume)
        if volume.size and not folder.exists():
            require_space(folder, volume.size * MIB, f"the volume at {volume.path}")


def _create_host_path(bound: HostPath, user: tuple[int, int]) -> None:
    path = Path(bound.path)
    if bound.create == "file":
        make_folder(path.parent)
        path.touch(0o600)
    else:
        make_folder(path)
    os.chown(path, *_account(bound.owner, bound.group, user))
    path.chmod(int(bound.mode or ("0644" if bound.create == "file" else "0755"), 8))


def create_storage(state: State, revision: Revision, user: tuple[int, int] = (-1, -1)) -> None:
    """Make what is missing. `user` owns it unless the spec names another."""
    make_folder(state.store(revision.spec))
    for bound in revision.spec.host_paths:
        if not os.path.exists(bound.path):
            _create_host_path(bound, user)
    for volume in revision.spec.volumes:
        folder = _volume_folder(state, revision, volume)
        # The server can write to its volume, and so could have left a link where a sub-folder is expected.
        if folder.resolve() != folder:
            raise GpufleetError(f"volumes: {folder} leads through a symbolic link. Remove the link.")
        os.chown(make_folder(folder), *_account(volume.owner, volume.group, user))
