"""The drivers by engine."""

from __future__ import annotations

from .base import Driver
from .ollama_client import OllamaDriver
from .openai_client import SglangDriver, VllmDriver

DRIVERS: dict[str, type[Driver]] = {"ollama": OllamaDriver, "vllm": VllmDriver, "sglang": SglangDriver}
