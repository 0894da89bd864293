"""The programs that the lab needs on this machine. It never installs them."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from .paths import LabError

_PACKAGES = {
    "cc": "gcc libc6-dev",
    "debootstrap": "debootstrap debian-archive-keyring",
    "dpkg-deb": "dpkg",
    "gpg": "gpg gpg-agent",
    "mkfs.ext4": "e2fsprogs",
    "qemu-img": "qemu-utils",
    "qemu-system-x86_64": "qemu-system-x86",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "sudo": "sudo",
    "zstd": "zstd",
}


def require(*programs: str) -> None:
    path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    missing = [program for program in programs if not shutil.which(program, path=path)]
    if missing:
        packages = " ".join(dict.fromkeys(_PACKAGES[program] for program in missing))
        raise LabError(f"The lab needs {', '.join(missing)}. On Debian or Ubuntu: sudo apt-get install {packages}")


def call(*argv: str | Path) -> str:
    """A program's output, or a LabError with the end of it."""
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise LabError(f"{' '.join(map(str, argv))} exited with {done.returncode}:\n{done.stdout[-3000:]}")
    return done.stdout
