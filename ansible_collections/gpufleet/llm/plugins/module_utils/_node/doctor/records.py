"""What the doctor keeps on the node: the repair in flight, those that failed, and the watchdog's attempts."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._model.errors import GpufleetError
from ..host.files import locked, make_folder, write_atomic
from .container_swap import ContainerStep
from .host_repairs import RuntimeStep, StopStep
from .target import Json, RepairStep
from .unit import UnitStep

_FORMAT = 1
_MOST_FAILURES = 200
_CHANGES: dict[str, type[RepairStep]] = {
    "container": ContainerStep,
    "unit": UnitStep,
    "runtime": RuntimeStep,
    "stop": StopStep,
}


def _folder(state_dir: str | None) -> Path:
    """Not the ledger's own folder: making that would lock the node's other users out of their ledgers."""
    if state_dir:
        return Path(state_dir, "doctor")
    if os.geteuid() == 0:
        return Path("/var/lib/gpufleet-doctor")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "gpufleet-doctor")


class Records:
    """Reading needs no folder. Writing needs `held`."""

    def __init__(self, state_dir: str | None) -> None:
        self.folder = _folder(state_dir)
        self.path, self.lock = self.folder / "records.json", self.folder / "lock"
        self._load()

    def _load(self) -> None:
        data: dict[str, Any] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):
            data = dict(json.loads(self.path.read_bytes()))
        if data.get("format", _FORMAT) != _FORMAT:
            raise GpufleetError(f"{self.path} is from a newer gpufleet. Upgrade this one.")
        self.steps: list[Json] = data.get("steps", [])
        self.verified: bool = data.get("verified", False)
        self.failures: list[Json] = data.get("failures", [])
        self.attempts: dict[str, list[float]] = data.get("attempts", {})

    def save(self) -> None:
        data = {"format": _FORMAT, "steps": self.steps, "verified": self.verified, "attempts": self.attempts}
        write_atomic(self.path, json.dumps({**data, "failures": self.failures[-_MOST_FAILURES:]}))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """One repair at a time on a node, so a step that is found under the lock is a killed run's."""
        make_folder(self.folder.parent)
        make_folder(self.folder, 0o700)
        with locked(self.lock):
            self._load()
            yield

    def recovered(self, server: str) -> None:
        """A restart may well help against the next fault. Settings that were wrong stay wrong."""
        self.failures = [it for it in self.failures if it["server"] != server or it["lasting"]]

    def note(self, step: Json) -> None:
        self.steps = [it for it in self.steps if it["kind"] != step["kind"]] + [step]
        self.save()

    def keep(self) -> None:
        self.verified = True
        self.save()
        self.settle()

    def settle(self, *, interrupted: bool = False) -> None:
        """Finish the repair in flight if it was verified, and else undo it."""
        while self.steps:
            change = _CHANGES[self.steps[-1]["kind"]]({**self.steps[-1], "interrupted": interrupted})
            finish = change.keep if self.verified else change.undo
            try:
                finish()
            except GpufleetError as error:
                raise GpufleetError(
                    f"a repair could not be {'finished' if self.verified else 'undone'}. {error} "
                    f"The next run tries again; to give it up, delete {self.path}."
                ) from None
            self.steps.pop()
            self.save()
        self.verified = False
        self.save()
