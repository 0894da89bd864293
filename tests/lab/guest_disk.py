"""Build the guest's disk. Each stage is cached under a hash of what goes into it."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from pathlib import Path

from . import qemu
from .guest_ssh import Guest
from .host_tools import call, require
from .paths import LAB, LabError, locked

HOME = LAB / "guest"
OLLAMA_VERSION = "0.24.0"
_RECIPE = Path(__file__).with_name("recipe")
_TOOLS = LAB / "tools"


def home(bare: bool) -> Path:
    """Each kind of guest has its own disk, locks and overlays, so that both can run at once."""
    return HOME / "bare" if bare else HOME


def built_disk(bare: bool = False) -> Path:
    """The folder with the disk, its kernel and its SSH keys."""
    ollama = _TOOLS / "bin" / "ollama"
    if not ollama.exists():
        raise LabError(f"{ollama} is missing. Run `make setup` first.")
    others = ("equipped.sh", "images.sh") if bare else ("bare.sh",)
    recipe = sorted(file for file in _RECIPE.iterdir() if file.name not in others)
    build = home(bare) / f"disk-{_digest(*recipe, ollama)}"
    with locked(home(bare) / "build.lock", "Waiting for another build of the guest's disk."):
        if not (build / "ready").exists():
            require("debootstrap", "mkfs.ext4", "ssh-keygen", *(["sudo"] if os.getuid() else []))
            archive = _debian()
            print("Building the guest's disk.", file=sys.stderr)
            # A guest that still runs on an earlier disk keeps its open file.
            for earlier in home(bare).glob("disk-*"):
                qemu.stop(earlier)
                shutil.rmtree(earlier)
            _assemble(archive, build, bare)
            (build / "ready").touch()
    return build


def _debian() -> Path:
    archive = HOME / f"debian-{_digest(_RECIPE / 'bootstrap.sh')}.tar"
    with locked(HOME / "debian.lock", "Waiting for another run to install Debian."):
        if not archive.exists():
            print("Installing Debian for the guest; this takes a few minutes, once.", file=sys.stderr)
            for earlier in HOME.glob("debian-*.tar"):
                earlier.unlink()
            _as_root("bootstrap.sh", archive, *debian_mirror())
    return archive


def _assemble(archive: Path, build: Path, bare: bool) -> None:
    build.mkdir()
    for key in ("key", "host_key"):
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", build / key)
    _as_root("assemble.sh", archive, build, _TOOLS, "bare" if bare else "equipped")
    if bare:
        return
    # Only a running daemon can load images, so the disk is booted once.
    guest = Guest.boot(build, build, f"file={build / 'disk.raw'},format=raw")
    try:
        guest.run(["sh", "-s", OLLAMA_VERSION], input=(_RECIPE / "images.sh").read_text())
        guest.run("sync; systemctl poweroff", check=False)
        qemu.stop(build, grace_s=120)
    finally:
        guest.disconnect()
        qemu.stop(build)


def debian_mirror() -> list[str]:
    """The Debian mirror that this machine's apt uses; none leaves the choice to debootstrap."""
    if not shutil.which("apt-get"):
        return []
    sources = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    return [source.rstrip("/") for source in sources if source.startswith(("http://", "https://"))][:1]


def _as_root(script: str, *arguments: str | Path) -> None:
    sudo = ["sudo", "--preserve-env=http_proxy,https_proxy,no_proxy"] if os.getuid() else []
    call(*sudo, "sh", _RECIPE / script, *arguments)


def _digest(*files: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
