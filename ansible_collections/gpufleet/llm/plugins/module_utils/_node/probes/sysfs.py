"""The kernel's file trees. Only for files that no GPU driver serves: those can hang, see isolation.py."""

from __future__ import annotations

import os


def sys_path(*parts: str) -> str:
    return os.path.abspath(os.path.join(os.environ.get("GPUFLEET_SYSFS") or "/sys", *parts))


def proc_path(*parts: str) -> str:
    return os.path.abspath(os.path.join(os.environ.get("GPUFLEET_PROCFS") or "/proc", *parts))


def read_text(path: str) -> str:
    """Empty for a file that is absent or unreadable."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []
