"""Writing systemd units, in which users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from .commands import run
from .files import read_text, write_atomic

UNIT_FOLDER = Path("/etc/systemd/system")


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def quote(text: str) -> str:
    """One word of a setting that takes C escapes and % specifiers."""
    escaped = (f"\\x{ord(it):02x}" if it < " " or it in '"\\\x7f' else "%%" if it == "%" else it for it in text)
    return f'"{"".join(escaped)}"'


def command_line(argv: Iterable[str]) -> str:
    """The leading colon turns off the expansion of $."""
    program, *arguments = argv
    return " ".join([quote(f":{program}"), *map(quote, arguments)])


def install(name: str, text: str) -> None:
    """Write and enable a unit, unless it is there already."""
    path = UNIT_FOLDER / name
    if read_text(path) != text or not any(UNIT_FOLDER.glob(f"*.wants/{name}")):
        write_atomic(path, text, 0o644)
        run("systemctl", "enable", name)
