"""The engines by name. Importing one registers it."""

# ruff: noqa: F401
# pylint: disable=unused-import
from __future__ import annotations

from .._model.errors import SpecError
from .._model.schema import describe, suggest
from .._model.server import Sku
from .base import Engine
from .custom.engine import Custom
from .llamacpp.engine import LlamaCpp
from .ollama.engine import Ollama
from .sglang.engine import Sglang
from .vllm.engine import Vllm

ENGINES = Engine.defined


def engine_for(sku: Sku) -> Engine:
    if sku.engine not in ENGINES:
        raise SpecError([("engine", f"{describe(sku.engine)} is not valid. {suggest(sku.engine, ENGINES, 'values')}")])
    return ENGINES[sku.engine]
