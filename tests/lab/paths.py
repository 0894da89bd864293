"""Where the lab keeps what it fetches and builds, and how its users take turns."""

from __future__ import annotations

import fcntl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
LAB = (REPOSITORY / ".lab").resolve()  # a guest is found by the path that it was started with
SHARED_CASES = REPOSITORY.parent / "shared" / "cases"


class LabError(Exception):
    """The lab cannot do what was asked; the message gives the way out."""


@contextmanager
def locked(path: Path, waiting: str = "") -> Iterator[None]:
    """Hold a lock across processes, saying `waiting` if somebody else has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting:
                print(waiting, file=sys.stderr, flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
