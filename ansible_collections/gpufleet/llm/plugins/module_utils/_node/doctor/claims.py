"""The doctor's restart of a deployed server is a step in the ledger, so a deploy waits for it, or it for a deploy."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..._model.errors import GpufleetError
from ..._model.facts import NodeSettings
from ..converge.verification import new_id
from ..host.files import is_locked, locked
from ..ledger import CUTOVER, Entry, InFlight
from ..machine import Machine

_OWN = "doctor"  # the start of its steps' ids


class BusyError(GpufleetError):
    """The repair must wait."""


def _affected(machine: Machine, entries: Mapping[str, Entry], generation: str | None) -> dict[str, Entry]:
    """The entries whose servers would restart. Raises BusyError if one of them is not the doctor's to restart now."""
    found = {
        instance: entry
        for instance, entry in entries.items()
        if any(it.generation == generation if generation else it.runtime == "docker" for it in entry.generations)
    }
    for step in filter(None, (entry.step for entry in found.values())):
        if not step.id.startswith(_OWN) or is_locked(machine.state.step_lock(step.id)):
            raise BusyError("A deploy or another repair is in flight on this node, or a deploy was interrupted.")
    serving = {instance: it for instance, it in found.items() if it.good and it.good.spec.state == "started"}
    if generation and not any(it.good and it.good.generation == generation for it in serving.values()):
        raise BusyError(
            f"The ledger in {machine.state.root} does not have it as serving: a deploy has just changed it, "
            "or gpufleet_state_dir should name another folder."
        )
    return serving


@contextlib.contextmanager
def claimed(settings: NodeSettings, generation: str | None, *, dry: bool = False) -> Iterator[None]:
    """Hold one generation, or with None every container. If the doctor is killed, the next deploy brings them back."""
    machine = Machine("this node", settings, read_only=dry)
    if not _affected(machine, machine.entries(), generation) or dry:
        yield
        return
    machine.state.create()
    step_id = _OWN + new_id()
    lock = machine.state.step_lock(step_id)
    with locked(lock):
        try:
            with machine.editing() as entries:
                for instance, entry in _affected(machine, entries, generation).items():
                    entries[instance] = replace(entry, step=InFlight(step_id, CUTOVER, was_running=True))
            yield
            with machine.editing() as entries:
                ours = {instance: it for instance, it in entries.items() if it.step and it.step.id == step_id}
                entries.update({instance: replace(it, step=None) for instance, it in ours.items()})
        finally:
            lock.unlink()
