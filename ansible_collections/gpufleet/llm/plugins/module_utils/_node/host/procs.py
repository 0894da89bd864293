"""Reading processes from /proc."""

from __future__ import annotations

import os
from pathlib import Path

# Set in every server's environment. Its children inherit it, so they can be told from foreign processes.
MARKER = "GPUFLEET_GENERATION"


def read(pid: int, name: str) -> str:
    """Empty for a process that is gone, or is another user's."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def environment(pid: int) -> dict[str, str]:
    return dict(item.split("=", 1) for item in read(pid, "environ").split("\0") if "=" in item)


def start_time(pid: int) -> int | None:
    """Clock ticks after boot, which tell a process from a later one of the same id; None once it has ended."""
    fields = read(pid, "stat").rpartition(")")[2].split()
    # A main thread shows as a zombie while the other threads, which still hold the sockets, are exiting.
    ended = not fields or (fields[0] in "ZX" and int(fields[17]) <= 1)
    return None if ended else int(fields[19])


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def session(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def folder(pid: int) -> str:
    """The one that it works in."""
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return ""


def parent(pid: int) -> int | None:
    fields = read(pid, "stat").rpartition(")")[2].split()
    return int(fields[1]) if fields else None
