"""The runtimes, in the order that `auto` tries them."""

from __future__ import annotations

from .base import Runtime
from .process import ProcessRuntime

RUNTIMES: tuple[type[Runtime], ...] = (ProcessRuntime,)
