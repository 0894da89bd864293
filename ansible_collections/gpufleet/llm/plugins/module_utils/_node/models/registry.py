"""The clients by engine."""

from __future__ import annotations

from .base import EngineClient
from .ollama_client import OllamaClient
from .openai_client import SglangClient, VllmClient

CLIENTS: dict[str, type[EngineClient]] = {"ollama": OllamaClient, "vllm": VllmClient, "sglang": SglangClient}
