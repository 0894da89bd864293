"""The main program of the second Python: one thread a job, each value sent as soon as it is known."""

from __future__ import annotations

import _thread
import marshal
import os
import sys

TYPE_CHECKING = False  # importing typing would double the start-up time
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any


def serve(worker: CodeType, path: list[str], jobs: dict[str, object]) -> None:
    sys.path[:] = path
    # Vendors' libraries print their warnings to standard output.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    module: dict[str, Any] = {"__name__": "worker"}
    exec(worker, module)
    sending = _thread.allocate_lock()

    def send(job: str, key: str | None, value: Any) -> None:
        with sending:
            answers.write(marshal.dumps((job, key, value)))
            answers.flush()

    def work(job: str, busy: _thread.LockType) -> None:
        try:
            for key, value in module["read"](jobs[job]):
                send(job, key, value)
            send(job, None, None)
        except Exception as error:
            send(job, None, str(error) or type(error).__name__)
        finally:
            busy.release()

    locks = {job: _thread.allocate_lock() for job in jobs}
    for job, busy in locks.items():
        busy.acquire()
        _thread.start_new_thread(work, (job, busy))
    for busy in locks.values():
        busy.acquire()
    os._exit(0)  # a library's exit handlers would call the driver again
