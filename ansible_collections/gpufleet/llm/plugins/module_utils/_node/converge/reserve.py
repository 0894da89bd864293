"""A little of the state folder's disk is set aside, so that a rollback or a removal can be recorded once it is full."""

from __future__ import annotations

import os

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from ..host.files import disk_usage, write_atomic
from ..state import State

RESERVE, LEAST = MIB, MIB // 4


def is_full(state: State) -> bool:
    usage = disk_usage(state.root)
    return (usage.free if os.geteuid() else usage.total - usage.used) < LEAST


def require_room(state: State) -> None:
    if is_full(state):
        raise GpufleetError(f"No space left on the disk of {state.root}. Free some, and run again.")


def hold_reserve(state: State) -> None:
    if not state.reserve.exists():
        write_atomic(state.reserve, os.urandom(RESERVE))  # zeros would take no room where the disk compresses


def spend_reserve(state: State) -> None:
    if is_full(state):
        state.reserve.unlink(missing_ok=True)
