"""A Debian guest with real Docker, systemd and sshd: python -m tests.lab.guest up | ssh [COMMAND] | down"""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from . import qemu
from .guest_disk import HOME, built_disk
from .guest_ssh import Guest
from .host_tools import call, require
from .paths import LabError, locked

_KEPT = HOME / "up"
_THROW_AWAY = HOME / "session"


def up() -> Guest:
    """The guest that stays until `down`, started if need be."""
    if guest := Guest.attach(_KEPT):
        return guest
    with _turn():
        return Guest.attach(_KEPT) or _start(_KEPT)


def down() -> None:
    with _turn():
        _discard(_KEPT)
        _discard(_THROW_AWAY)


@contextmanager
def session() -> Iterator[Guest]:
    """Sole use of a guest: the one that is up, or else one that lasts as long as the block."""
    with _turn():
        try:
            yield Guest.attach(_KEPT) or _start(_THROW_AWAY)
        finally:
            _discard(_THROW_AWAY)


def _turn() -> AbstractContextManager[None]:
    return locked(HOME / "session.lock", "Waiting for another run to finish with the guest.")


def _start(folder: Path) -> Guest:
    require("qemu-system-x86_64", "qemu-img", "ssh")
    build = built_disk()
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
    if arguments == ["up"]:
        guest = up()
        print(f"ssh -F {guest.ssh_config} {guest.alias}\nansible -i {guest.folder / 'inventory.json'} all -m ping")
    elif arguments == ["down"]:
        down()
    elif arguments[:1] == ["ssh"]:
        guest = Guest.attach(_KEPT)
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
