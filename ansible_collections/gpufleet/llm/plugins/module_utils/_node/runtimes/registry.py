"""The runtimes, in the order that `auto` tries them."""

from __future__ import annotations

from .base import Runtime
from .docker import DockerRuntime
from .process import ProcessRuntime
from .systemd import SystemdRuntime

RUNTIMES: tuple[type[Runtime], ...] = (
    DockerRuntime,
    SystemdRuntime,
    ProcessRuntime,
)
