"""The clients, by the store that an engine's models are kept in."""

from __future__ import annotations

from ..._engines.copies import FileEngine
from ..._engines.huggingface.engine import HuggingFaceEngine
from ..._engines.ollama.engine import Ollama
from .base import EngineClient
from .file_models import FileModels
from .huggingface_models import HuggingFaceModels
from .ollama_client import OllamaClient
from .openai_client import OpenAiClient


class HuggingFaceClient(OpenAiClient, HuggingFaceModels):
    pass


class FileClient(OpenAiClient, FileModels):
    pass


CLIENTS: dict[str, type[EngineClient]] = {
    Ollama.store_folder: OllamaClient,
    HuggingFaceEngine.store_folder: HuggingFaceClient,
    FileEngine.store_folder: FileClient,
}
