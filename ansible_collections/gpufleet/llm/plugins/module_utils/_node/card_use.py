"""What the driver knows of a server's use of its cards, for an engine that does not say."""

from __future__ import annotations

from dataclasses import replace

from .._engines.base import Verdict
from .._model.revision import Revision
from .host import procs
from .machine import Machine
from .probes.registry import read_cards
from .runtimes.base import Seen


def _belongs(pid: int, revision: Revision, seen: Seen) -> bool:
    if seen.scope and seen.scope in procs.read(pid, "cgroup"):
        return True
    is_marked = procs.environment(pid).get(procs.MARKER) == revision.generation
    return is_marked or (seen.pid is not None and procs.session(pid) == seen.pid)


def with_drivers_word(machine: Machine, revision: Revision, verdict: Verdict) -> Verdict:
    """Memory on each of its cards counts as proof. Ollama takes some also when it computes on the CPU."""
    if verdict.backend != "unknown" or verdict.diagnosis or not revision.devices:
        return verdict
    gpus, seen = read_cards(machine.settings.gpus).gpus, machine.see(revision)
    running = {it.id: it.processes for gpu in gpus for it in (gpu, *(gpu.mig or ()))}  # type: ignore[attr-defined]
    listed = [running.get(binding.id) for binding in revision.devices]
    if None in listed:
        return replace(verdict, explanation="Neither the engine nor the driver says what runs on its cards.")
    used = [any(_belongs(it.pid, revision, seen) for it in processes or ()) for processes in listed]
    idle = ", ".join(binding.id for binding, is_used in zip(revision.devices, used) if not is_used)
    backend = "gpu" if all(used) else "partial" if any(used) else "cpu"
    return replace(verdict, backend=backend, explanation=idle and f"The driver lists none of its processes on {idle}.")
