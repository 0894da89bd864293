"""The engines by name."""

from __future__ import annotations

from .._model.server import Server
from .base import Engine
from .ollama.engine import Ollama
from .sglang.engine import Sglang
from .vllm.engine import Vllm

ENGINES: dict[str, Engine] = {engine.name: engine for engine in (Ollama(), Vllm(), Sglang())}


def engine_for(server: Server) -> Engine:
    return ENGINES[server.engine]
