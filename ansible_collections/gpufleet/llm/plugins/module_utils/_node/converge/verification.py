"""Waiting for a generation, and proving that it works."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..._engines.registry import engine_for
from ..._model.errors import GpufleetError
from ..._model.revision import Revision
from ..._model.server import LOOPBACK
from .. import progress
from ..card_use import with_drivers_word
from ..host.network import free_port
from ..host.timers import every
from ..machine import Machine
from .reserve import require_room

LOG_LINES_SHOWN = 12
SETTLE_S = 60


class OffTheGpuError(GpufleetError):
    def __init__(self, message: str, diagnosis: dict[str, Any] | None) -> None:
        super().__init__(message)
        self.diagnosis = diagnosis


def new_id() -> str:
    """Unique, and later ones sort later."""
    return f"{time.time_ns() // 10**6:011x}{os.urandom(2).hex()}"


def require_alive(machine: Machine, revision: Revision) -> None:
    seen = machine.see(revision)
    if not seen.running or seen.restarts:
        raise GpufleetError(f"the server ended. Its last log lines:\n{machine.log(revision, LOG_LINES_SHOWN)}")


def comes_up(machine: Machine, revision: Revision, deadline: float) -> bool:
    """Whether it answers in time. Raises if it ends."""
    began, next_look = time.monotonic(), 0.0
    while not machine.client(revision.spec).answers(revision, 5):
        now = time.monotonic()
        if now >= next_look:
            require_alive(machine, revision)
            # Asking a runtime can cost far more than knocking on the port.
            next_look = now + 4 * (time.monotonic() - now)
        if now > deadline:
            return False
        time.sleep(min(0.5, 0.01 + (now - began) / 50))
    return True


def await_answer(machine: Machine, revision: Revision, deadline: float) -> None:
    if not comes_up(machine, revision, deadline):
        raise GpufleetError(
            f"the server did not answer within {revision.spec.ready_timeout:g} s (ready_timeout). "
            f"Its last log lines:\n{machine.log(revision, LOG_LINES_SHOWN)}"
        )


def await_bindings(machine: Machine, revision: Revision) -> None:
    deadline = time.monotonic() + SETTLE_S
    while drift := machine.see(revision).drift:
        if time.monotonic() > deadline:
            raise GpufleetError(f"the server is not as planned: {'; '.join(drift)}.")
        time.sleep(0.5)


@contextlib.contextmanager
def watching_the_disk(machine: Machine, revision: Revision) -> Iterator[None]:
    """Ollama never answers a request to load once it cannot write its log, so a full disk ends the server."""
    found: list[GpufleetError] = []

    def look() -> None:
        try:
            require_room(machine.state)
        except GpufleetError as error:
            found.append(error)
            with contextlib.suppress(GpufleetError, OSError):  # the rollback tries again, and says why
                machine.stop(revision)

    try:
        with every(0.25, look):
            yield
    finally:
        if found:
            raise found[0]


def verified(machine: Machine, revision: Revision) -> Revision:
    """The revision of a generation that has been started, with the proof; or an error."""
    deadline = time.monotonic() + revision.spec.ready_timeout
    await_answer(machine, revision, deadline)
    progress.begin("verifying", revision.name)
    await_bindings(machine, revision)
    try:
        verdict = machine.client(revision.spec).verify(revision, lambda: machine.evidence(revision), deadline)
    finally:
        # Also shows that the answers were this server's, and not those of whatever else took its port.
        require_alive(machine, revision)
    verdict, need = with_drivers_word(machine, revision, verdict), revision.spec.gpu_need
    if need and verdict.backend not in ("gpu", need):
        found = {"cpu": "fell back to the CPU", "partial": "runs partly on the CPU"}.get(
            verdict.backend, "cannot be shown to use the GPU"
        )
        accept = "partial" if verdict.backend == "partial" else "false"
        message = f"require_gpu: the server {found}. {verdict.explanation} To accept this, set require_gpu: {accept}."
        raise OffTheGpuError(message, verdict.diagnosis)
    if not revision.spec.version and (warning := engine_for(revision.spec).version_warning(verdict.version)):
        machine.notes.append(f"{revision.name}: {warning}")
    return replace(revision, backend=verdict.backend, version=verdict.version)


@contextlib.contextmanager
def fetcher(machine: Machine, revision: Revision) -> Iterator[Revision]:
    """A temporary server like the revision's, on loopback and with no cards."""
    spec = replace(
        revision.spec,
        devices=None,
        volumes=(),
        allow_from=(),
        replaces=None,
        cpus=0,
        memory=0,
        restart="no",
        state="started",
    )
    runtime = machine.runtimes[revision.runtime].fetches_on
    if runtime:
        revision, spec = replace(revision, runtime=runtime), replace(spec, host_paths=())
    helper = replace(
        revision,
        generation=new_id(),
        spec=spec,
        address=LOOPBACK,
        port=free_port(LOOPBACK),
        devices=(),
        cards=(),
        fetching=True,
    )
    try:
        machine.create(helper)
        machine.start(helper)
        await_answer(machine, helper, time.monotonic() + spec.ready_timeout)
        yield helper
    finally:
        machine.discard(helper)
