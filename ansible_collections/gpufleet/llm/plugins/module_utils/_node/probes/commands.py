"""Run programs side by side until a deadline, and walk away from those that do not end.

A call into a failing GPU driver can sleep where no signal reaches it. A thread in that state keeps its
process from exiting, and `subprocess.run` waits for such a child for ever.
"""

# The core also runs without Ansible.
# pylint: disable=ansible-bad-function
from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from subprocess import Popen


class Outcome(NamedTuple):
    output: bytes  # as far as it got
    status: int | None  # None: it was still running at the deadline

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


def run_together(commands: Sequence[Sequence[str]], timeout_s: float, stdin: bytes = b"") -> list[Outcome]:
    deadline = time.monotonic() + timeout_s
    started = [_start(argv, stdin) for argv in commands]
    children = [child for child in started if not isinstance(child, OSError)]
    try:
        outputs = _collect(children, deadline)
        return [
            Outcome(str(child).encode(), 127)
            if isinstance(child, OSError)
            else Outcome(bytes(outputs[child]), _status(child, deadline - time.monotonic()))
            for child in started
        ]
    finally:
        for child in children:
            _abandon(child)


def _pipe(stream: IO[bytes] | None) -> IO[bytes]:
    return cast("IO[bytes]", stream)


def _start(argv: Sequence[str], stdin: bytes) -> Popen[bytes] | OSError:
    from subprocess import DEVNULL, PIPE, Popen  # not at the top: a node without cards starts nothing

    try:
        # It shares no stream with us, or one that hangs would hold our SSH session open.
        child = Popen(argv, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, cwd="/", start_new_session=True)
    except OSError as error:
        return error
    with suppress(BrokenPipeError), _pipe(child.stdin) as pipe:
        pipe.write(stdin)
    return child


def _collect(children: Sequence[Popen[bytes]], deadline: float) -> dict[Popen[bytes], bytearray]:
    import selectors

    outputs = {child: bytearray() for child in children}
    with selectors.DefaultSelector() as streams:
        for child, output in outputs.items():
            streams.register(_pipe(child.stdout), selectors.EVENT_READ, output)
        while streams.get_map() and (left := deadline - time.monotonic()) > 0:
            for stream, __ in streams.select(left):
                chunk = os.read(stream.fd, 1 << 16)
                stream.data.extend(chunk)
                if not chunk:
                    streams.unregister(stream.fd)
    return outputs


def _status(child: Popen[bytes], wait_s: float) -> int | None:
    from subprocess import TimeoutExpired

    try:
        return child.wait(max(wait_s, 0))
    except TimeoutExpired:
        return None


def _abandon(child: Popen[bytes]) -> None:
    import signal

    _pipe(child.stdout).close()
    if child.poll() is None:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        _status(child, 0.05)  # reap it, if it can die
