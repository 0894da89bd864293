"""The processors and the memory of this node."""

from __future__ import annotations

import os
from typing import NamedTuple


class Capacity(NamedTuple):
    cpus: int
    memory_mib: int


def read_capacity() -> Capacity:
    # The whole machine, not this process's affinity: servers do not inherit the limits of an SSH session.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Capacity(cpus=os.cpu_count() or 1, memory_mib=memory >> 20)
