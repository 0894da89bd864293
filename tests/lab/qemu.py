"""Start and stop the guest's QEMU process."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from .host_tools import call

_MACHINE = ("qemu-system-x86_64", "-nodefaults", "-display", "none", "-smp", "2", "-m", "3072")
_KVM = ("-accel", "kvm", "-cpu", "host")
_TCG = ("-accel", "tcg,thread=multi", "-cpu", "max")
_KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off cryptomgr.notests"
    " apparmor=0"  # containers do not start under AppArmor without its user-space tools
    " norandmaps"  # the emulator reuses translated code only at the same addresses
)


def start(build: Path, folder: Path, drive: str, port: int) -> None:
    """Boot `drive` with the kernel of `build`, keeping the pid and the console's log in `folder`."""
    call(
        *_MACHINE,
        *(_KVM if _kvm_works(build / "kernel") else _TCG),
        *("-kernel", build / "kernel", "-initrd", build / "initrd", "-append", _KERNEL_OPTIONS),
        *("-drive", f"{drive},if=virtio,cache=unsafe", "-device", "virtio-rng-pci"),
        *("-nic", f"user,model=virtio-net-pci,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-:22"),
        *("-serial", f"file:{folder / 'console.log'}", "-pidfile", folder / "pid", "-daemonize"),
    )


def _kvm_works(kernel: Path) -> bool:
    """Nested machines may offer a /dev/kvm that runs nothing, so see a kernel get as far as missing its disk."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    argv = [*_MACHINE, *_KVM, "-kernel", kernel, "-append", "console=ttyS0 quiet panic=-1", "-no-reboot"]
    try:
        done = subprocess.run([*argv, "-serial", "stdio"], stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    except subprocess.TimeoutExpired:
        return False
    return b"Unable to mount root" in done.stdout


def running(folder: Path) -> int | None:
    """The pid, if it still belongs to the QEMU that was started for `folder`."""
    with suppress(OSError, ValueError):
        pid = int((folder / "pid").read_text())
        if bytes(folder / "pid") in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
            return pid
    return None


def stop(folder: Path, grace_s: float = 0) -> None:
    """Pull the plug, unless the guest powers off by itself within `grace_s`."""
    deadline = time.monotonic() + grace_s
    while pid := running(folder):
        if time.monotonic() >= deadline:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.1)
