"""Telling the front end what is happening, while it happens. A front end that has gone away stops nothing."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from .._model.progress import STDOUT, Progress, progress_file
from .._model.schema import evolve, plain
from .state import State

# Bytes are told at most this often, and then only when they have grown by a twentieth or a long time has passed.
_SOONEST_S, _LATEST_S, _PARTS = 1, 30, 20


class _Reporter:
    def __init__(self) -> None:
        self.target: Path | str | None = None
        self.last, self.told_at = Progress(), 0.0

    def tell(self, event: Progress) -> None:
        self.last, self.told_at = event, time.monotonic()
        line = json.dumps({"progress": plain(event)}).encode() + b"\n"
        with contextlib.suppress(OSError):
            if isinstance(self.target, Path):
                with self.target.open("ab") as file:
                    file.write(line)
            elif self.target == STDOUT:
                os.write(1, b"\n" + line)


_reporter = _Reporter()


@contextlib.contextmanager
def reporting(target: str | None, state: State) -> Iterator[None]:
    """`target` is STDOUT, or the id of a file that the front end reads while it waits."""
    file = Path(progress_file(str(state.root), target)) if target and target != STDOUT else None
    _reporter.target = file or target
    try:
        yield
    finally:
        _reporter.target = None
        if file:
            file.unlink(missing_ok=True)


def begin(phase: str, server: str | None = None) -> None:
    """With no `server`, a further phase of the last one."""
    _reporter.tell(Progress(server or _reporter.last.server, phase))


def advance(done: int, total: int | None) -> None:
    """Bytes of the present phase."""
    last, waited = _reporter.last, time.monotonic() - _reporter.told_at
    grown = done - (last.done or 0) >= (total or 0) / _PARTS
    if done != last.done and (last.done is None or done == total or waited > (_SOONEST_S if grown else _LATEST_S)):
        _reporter.tell(evolve(last, done=done, total=total))
