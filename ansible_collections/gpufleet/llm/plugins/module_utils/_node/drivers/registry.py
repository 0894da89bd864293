"""The drivers by engine."""

from __future__ import annotations

from .base import Driver
from .ollama import OllamaDriver

DRIVERS: dict[str, type[Driver]] = {"ollama": OllamaDriver}
