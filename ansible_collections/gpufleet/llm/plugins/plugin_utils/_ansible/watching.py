"""Looking at a node while a task waits for it. Ansible shows nothing of a module until that has ended."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ansible.errors import AnsibleError

# These start a process for each command. Other connections hold a channel that two threads cannot share.
_SAFE = ("ssh", "local")
_SLOWEST_S = 10


@contextlib.contextmanager
def watching(action: Any, argv: Sequence[str], tell: Callable[[str], None], soonest_s: float = 1) -> Iterator[None]:
    """Runs the command now and then, and tells each line that it has not printed before."""
    if action._connection.transport not in _SAFE:
        yield
        return
    # A connection and its become plugin keep the state of the command in flight.
    twin, over = copy.copy(action), threading.Event()
    twin._connection = copy.copy(action._connection)
    twin._connection.become = copy.copy(action._connection.become)

    def watch() -> None:
        seen: set[str] = set()
        pause = soonest_s
        with contextlib.suppress(AnsibleError, OSError):  # the task itself reports a connection that breaks
            while not over.wait(pause):
                pause = min(pause * 1.1, _SLOWEST_S)
                for line in twin._low_level_execute_command(shlex.join(argv))["stdout"].splitlines():
                    with contextlib.suppress(ValueError, LookupError):  # half written, or a login script's
                        if line not in seen:
                            tell(line)
                            seen.add(line)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(watch,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
