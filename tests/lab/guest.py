"""A Debian guest with real systemd and sshd: python -m tests.lab.guest [--bare] up | ssh [COMMAND] | down

It has Docker and Ollama, unless it is the bare one.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from . import qemu
from .guest_disk import built_disk, home
from .guest_ssh import Guest
from .host_tools import call, require
from .paths import LabError, locked

_KEPT = "up"
_THROW_AWAY = "session"


def up(bare: bool = False) -> Guest:
    """The guest that stays until `down`, started if need be."""
    if guest := Guest.attach(home(bare) / _KEPT):
        return guest
    with _turn(bare):
        return Guest.attach(home(bare) / _KEPT) or _start(_KEPT, bare)


def down(bare: bool = False) -> None:
    with _turn(bare):
        _discard(home(bare) / _KEPT)
        _discard(home(bare) / _THROW_AWAY)


@contextmanager
def session(bare: bool = False) -> Iterator[Guest]:
    """Sole use of a guest: the one that is up, or else one that lasts as long as the block."""
    with _turn(bare):
        try:
            yield Guest.attach(home(bare) / _KEPT) or _start(_THROW_AWAY, bare)
        finally:
            _discard(home(bare) / _THROW_AWAY)


def _turn(bare: bool) -> AbstractContextManager[None]:
    return locked(home(bare) / "session.lock", "Waiting for another run to finish with the guest.")


def _start(name: str, bare: bool) -> Guest:
    require("qemu-system-x86_64", "qemu-img", "ssh")
    build, folder = built_disk(bare), home(bare) / name
    _discard(folder)
    folder.mkdir()
    overlay = folder / "overlay.qcow2"
    call("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", build / "disk.raw", overlay)
    guest = Guest.boot(build, folder, f"file={overlay},format=qcow2")
    (folder / "inventory.json").write_text(json.dumps({"all": {"hosts": {guest.alias: guest.inventory_vars()}}}))
    return guest


def _discard(folder: Path) -> None:
    if guest := Guest.attach(folder):
        guest.disconnect()
    qemu.stop(folder)
    shutil.rmtree(folder, ignore_errors=True)


def main(arguments: list[str]) -> None:
    bare = arguments[:1] == ["--bare"]
    arguments = arguments[bare:]
    if arguments == ["up"]:
        guest = up(bare)
        print(f"ssh -F {guest.ssh_config} {guest.alias}\nansible -i {guest.folder / 'inventory.json'} all -m ping")
    elif arguments == ["down"]:
        down(bare)
    elif arguments[:1] == ["ssh"]:
        guest = Guest.attach(home(bare) / _KEPT)
        if not guest:
            raise LabError("No guest is up. Start one with `python -m tests.lab.guest up`.")
        os.execvp("ssh", [*guest.ssh_argv(), "--", *arguments[1:]])
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except LabError as error:
        sys.exit(str(error))
