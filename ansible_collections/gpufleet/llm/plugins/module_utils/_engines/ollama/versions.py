"""Which release of Ollama a SKU runs."""

from __future__ import annotations

from ..._doctor.releases import LLAMA_SERVER, NEWEST, parse_version
from ..._model.server import Sku

DEFAULT_VERSION = "0.32.15"


def runs_llama_server(sku: Sku) -> bool:
    return (parse_version(sku.version or DEFAULT_VERSION) or NEWEST) >= LLAMA_SERVER
