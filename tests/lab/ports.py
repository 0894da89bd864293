"""Ports for the tests' servers, which nothing else takes before the server listens."""

import fcntl
import os
import socket
import tempfile
from pathlib import Path

# Linux gives outgoing connections the ports from 32768 on. Those below 24000 are for ranges that tests name.
_PORTS = range(24000, 32000)
# Test runs side by side share one count.
_COUNT = Path(tempfile.gettempdir()) / f"gpufleet-lab-ports-{os.getuid()}"


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def _take(count):
    with _COUNT.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        at = int(file.read() or 0) % (len(_PORTS) - count)
        file.truncate(0)
        file.write(str(at + count))
    return _PORTS[at : at + count]


def _free(count):
    return next(ports for ports in map(_take, [count] * len(_PORTS)) if all(map(_is_free, ports)))


def free_port():
    return _free(1)[0]


def free_range(count):
    """As a spec writes it."""
    ports = _free(count)
    return f"{ports[0]}-{ports[-1]}"
