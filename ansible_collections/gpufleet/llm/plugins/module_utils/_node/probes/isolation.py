"""Make driver calls in a second Python, where they may hang or crash without harm.

It is a fresh interpreter, as forking is unsafe among threads. It is handed compiled code, as this package
may be in a zip and takes longer to import than the calls take. So a worker module imports nothing from it.
"""

from __future__ import annotations

import io
import marshal
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

from . import worker_main
from .commands import run_together

_BOOT = "import marshal, sys; main, *request = marshal.load(sys.stdin.buffer); exec(main); serve(*request)"


class JobResult(NamedTuple):
    values: dict[str, Any]  # as far as the job got
    error: str | None = None
    hung: bool = False


def run_jobs(worker: ModuleType, jobs: Mapping[str, Any], timeout_s: float) -> dict[str, JobResult]:
    """Call the worker's `read(argument)`, which yields (key, value), for all the jobs at once."""
    request = (_code(worker_main), _code(worker), [os.path.abspath(entry) for entry in sys.path], dict(jobs))
    (outcome,) = run_together([[sys.executable, "-S", "-c", _BOOT]], timeout_s, marshal.dumps(request))
    values: dict[str, dict[str, Any]] = {job: {} for job in jobs}
    ended: dict[str, str | None] = {}
    stream = io.BytesIO(outcome.output)
    with suppress(EOFError, ValueError, TypeError):
        while True:
            job, key, value = marshal.load(stream)
            if key is None:
                ended[job] = value
            else:
                values[job][key] = value
    hung = outcome.status is None
    cut_short = no_answer(timeout_s) if hung else f"the process that read it ended with status {outcome.status}"
    return {job: JobResult(values[job], ended.get(job, cut_short), hung and job not in ended) for job in jobs}


def no_answer(timeout_s: float) -> str:
    return f"the driver did not answer within {timeout_s:.3g} s"


def _code(module: Any) -> Any:
    return module.__spec__.loader.get_code(module.__spec__.name)
