"""Installing systemd units, and asking about them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .commands import run
from .files import read_text, write_atomic

UNIT_FOLDER = Path("/etc/systemd/system")


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def show(names: Sequence[str], *properties: str) -> list[dict[str, str]]:
    """For each unit, in order."""
    text = run("systemctl", "show", f"--property={','.join(properties)}", "--", *names) if names else ""
    return [dict(line.split("=", 1) for line in block.splitlines()) for block in text.strip().split("\n\n") if block]


def _link(name: str) -> Path:
    return UNIT_FOLDER / "multi-user.target.wants" / name


def is_enabled(name: str) -> bool:
    return _link(name).is_symlink()


def set_enabled(name: str, enabled: bool) -> None:
    """What systemctl does, less its reload of every unit, which would add to a change's downtime."""
    if not enabled:
        _link(name).unlink(missing_ok=True)
    elif not is_enabled(name):
        _link(name).symlink_to(UNIT_FOLDER / name)


def install(name: str, text: str) -> None:
    """Write and enable a unit, unless it is there already."""
    path = UNIT_FOLDER / name
    if read_text(path) != text or not any(UNIT_FOLDER.glob(f"*.wants/{name}")):
        write_atomic(path, text, 0o644)
        run("systemctl", "enable", name)
