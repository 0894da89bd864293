"""How large the downloads of models would be. Only listings are fetched."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..._engines.headers.values import Values
from ..._engines.ollama.engine import manifest_path
from ..._model.errors import GpufleetError
from ..._model.orders import Measure
from ..._model.requests import Model
from ..._model.schema import read
from ..._model.server import Sku, fetch_key
from ..machine import Machine
from . import huggingface_cache, ollama_sources
from .header_files import read_json
from .huggingface import Repository
from .remote_headers import TIMEOUT_S, registry_opener

_AT_ONCE = 8


def _size(sku: Sku, model: Model) -> int:
    env = {**sku.env, **sku.secret_env}
    if sku.engine == "ollama" and model.source is None:
        host, namespace, name, tag = str(manifest_path(model.name)).split("/")
        registry = registry_opener(host, f"{namespace}/{name}", env, insecure=model.insecure)
        layers = Values(read_json(registry, f"manifests/{tag}")).items("layers")
        return sum(Values(layer).number("size") for layer in layers)
    repository = Repository(model.source or f"hf://{model.name}", env, TIMEOUT_S)
    sizes = {file.path: file.size for file in repository.files()}
    pick = ollama_sources.pick_files if sku.engine == "ollama" else huggingface_cache.pick_files
    return sum(sizes.get(name, 0) for name in ([repository.file] if repository.file else pick(list(sizes), "")))


def _size_if_known(sku: Sku, model: Model) -> int:
    with contextlib.suppress(GpufleetError, OSError):  # the download itself says what is wrong
        return _size(sku, model)
    return 0


def download_sizes(_machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    wanted = {fetch_key(sku, model): (sku, model) for sku in read(Measure, args).skus for model in sku.models}
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        sizes = pool.map(lambda pair: _size_if_known(*pair), wanted.values())
    return {"sizes": {name: size for name, size in zip(wanted, sizes) if size}}
