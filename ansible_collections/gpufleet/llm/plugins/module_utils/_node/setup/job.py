"""One role's run on the node. Every change goes through it, so check mode is the same code."""

from __future__ import annotations

import grp
import pwd
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._model.errors import GpufleetError
from ..host.commands import run
from ..host.files import make_folder, read_text, write_atomic
from ..host.units import UNIT_FOLDER

LOCK = Path("/run/gpufleet-setup.lock")


@dataclass
class Job:
    check: bool
    changes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reboot: list[str] = field(default_factory=list)  # why one is needed
    disruptive: bool = False  # whether it interrupts what runs

    def answer(self, errors: Sequence[str]) -> dict[str, Any]:
        return {"errors": list(errors), "changes": self.changes, "reboot": self.reboot, "warnings": self.warnings}

    def will(self, change: str) -> bool:
        """Record a change, and say whether to make it."""
        self.changes.append(change)
        return not self.check

    def write(self, path: str | Path, text: str, mode: int = 0o644) -> bool:
        """Whether the file differed."""
        path = Path(path)
        differs = read_text(path) != text
        if differs and self.will(f"write {path}"):
            make_folder(path.parent)
            write_atomic(path, text, mode)
        return differs

    def keep_running(self, unit: str) -> None:
        if not _is_wanted(unit) and self.will(f"enable {unit}"):
            run("systemctl", "enable", unit)
            if not _is_wanted(unit):  # it has no [Install] section
                run("systemctl", "add-wants", "multi-user.target", unit)
        if not self.reboot and not is_active(unit) and self.will(f"start {unit}"):
            restart(unit)

    def join(self, users: Sequence[str], group: str) -> None:
        try:
            members = grp.getgrnam(group).gr_mem
        except KeyError:
            members = []
            if self.will(f"add the group {group}"):
                run("groupadd", "--system", group)
        for user in users:
            if user not in members and self.will(f"add {user} to the group {group}"):
                run("gpasswd", "--add", user, group)


def require_users(users: Sequence[str], variable: str) -> None:
    for user in users:
        try:
            pwd.getpwnam(user)
        except KeyError:
            raise GpufleetError(f"{variable}: this node has no user {user}. Create it first.") from None


def _is_wanted(unit: str) -> bool:
    return any(link.name == unit for link in UNIT_FOLDER.glob("*.wants/*"))


def is_active(unit: str) -> bool:
    return run("systemctl", "is-active", unit, check=False).strip() == "active"


def restart(unit: str) -> None:
    """A failure carries what the unit logged in this attempt."""
    run("systemctl", "reset-failed", unit, unit.replace(".service", ".socket"), check=False)
    try:
        run("systemctl", "restart", unit, timeout=600)
    except GpufleetError:
        log = run("journalctl", "--unit", unit, "--lines", "40", "--output", "cat", "--no-pager", check=False)
        own = [line[:400] for line in log.splitlines() if unit not in line and not line.startswith(("Start", "Stop"))]
        raise GpufleetError(f"{unit} does not start. Its log ends with: {' | '.join(own[-4:]) or 'nothing'}") from None
