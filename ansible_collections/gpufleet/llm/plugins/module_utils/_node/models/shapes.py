"""The shapes of SKUs' models, from wherever each one is or would come from. Only headers are read."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..._engines.copies import FileEngine
from ..._engines.gguf_files import MOST_PARTS
from ..._engines.headers.gguf_shape import shape_of_gguf
from ..._engines.headers.values import Values
from ..._engines.huggingface.engine import HuggingFaceEngine
from ..._engines.ollama.engine import Ollama
from ..._engines.registry import engine_for
from ..._model.errors import GpufleetError
from ..._model.requests import HUB_FORM, HUB_SOURCE, Model
from ..._model.server import Server, Settings, Sku, combine
from ..._model.shape import ModelShape, shape_key
from ..state import State
from .file_models import FileModels
from .header_files import Opener, about, headers, opener_in, read_json, shape_of_path
from .huggingface_cache import CachedRepository
from .huggingface_models import HuggingFaceModels
from .ollama_manifests import Manifests
from .ollama_store import Store
from .sources import local_path

Shapes = tuple[dict[str, ModelShape], dict[str, str]]  # by shape_key: the shapes, and why the others are missing
_AT_ONCE = 8
_ADAPTERS = (".safetensors", ".gguf", ".bin")  # the formats, best first


def read_shapes(skus: Iterable[Sku], state: State) -> Shapes:
    """On a node. What is there is preferred to the network. A SKU may be a Server, with its instance's env."""
    wanted = {}
    for sku in skus:
        server = sku if isinstance(sku, Server) else combine("shapes", None, sku, Settings())
        wanted.update({shape_key(model): (server, model) for model in sku.weighed_models})
    return _each(wanted, lambda it: _on_node(state, *it))


def read_local_shapes(models: Iterable[Model]) -> Shapes:
    """On the controller, for models whose `from` is a path there."""
    wanted = {shape_key(model): model for model in models}
    return _each(wanted, lambda model: _at_path(model, Path(model.source).expanduser()))


def _of_adapter(sizes: Mapping[str, int]) -> ModelShape:
    """Only its size counts. `sizes` are those of the files at its source."""
    totals = (sum(size for name, size in sizes.items() if name.endswith(it) and "/" not in name) for it in _ADAPTERS)
    return ModelShape("adapter", 1, 1, next(filter(None, totals), sum(sizes.values())))


def _at_path(model: Model, path: Path) -> ModelShape:
    if not model.base:
        return shape_of_path(path)
    return _of_adapter({it.name: it.stat().st_size for it in (path.glob("*") if path.is_dir() else [path])})


def _adapter_on_hub(source: str, env: Mapping[str, str]) -> ModelShape:
    from .huggingface import Repository  # most runs find the model on the node
    from .remote_headers import TIMEOUT_S

    repository = Repository(source, env, TIMEOUT_S)
    return _of_adapter({it.path: it.size for it in repository.files() if repository.file in (None, it.path)})


def _each(wanted: Mapping[str, Any], read: Callable[[Any], ModelShape]) -> Shapes:
    from concurrent.futures import ThreadPoolExecutor

    # Together, so that a node with no way out waits for one timeout and not for one a model.
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        reading = {name: pool.submit(read, it) for name, it in wanted.items()}
    shapes, why_not = {}, {}
    for name, future in reading.items():
        try:
            shapes[name] = future.result()
        except (GpufleetError, OSError) as error:
            why_not[name] = str(error)
    return shapes, why_not


def _on_node(state: State, server: Server, model: Model) -> ModelShape:
    store, env = state.store(server), server.whole_env
    local = model.source is not None and not model.on_hub
    if local and local_path(state, model).exists():
        return _at_path(model, local_path(state, model))
    # What was imported goes on serving when its source is gone or out of reach.
    if shape := _IN_STORE[engine_for(server).store_folder](state, server, model):
        return shape
    if local:
        raise GpufleetError(f"{model.source} {'has not been copied to' if model.copy else 'is not on'} this node.")
    if model.base:
        return _adapter_on_hub(str(model.source), env)
    return shape_in_hub(model.source or f"hf://{model.name}", store, env)


def _in_ollama_store(state: State, server: Server, model: Model) -> ModelShape | None:
    store = Store(state, server)
    served = store.served(model.name)
    if served and (served.source, served.has_base) == (model.source, bool(model.base)):
        if model.base:
            adapter = store.manifests.layers(served.manifest, "adapter")[-1]
            return _at_path(model, store.blobs / adapter)
        with about(model.name):  # without the parameters of an earlier spec
            return _of_stored(store.manifests, served.bare.manifest)
    if model.source:
        return None
    return shape_in_ollama(model.name, [] if served else [store.folder], server.whole_env, insecure=model.insecure)


def _among_copies(
    client: type[HuggingFaceModels | FileModels], state: State, server: Server, model: Model
) -> ModelShape | None:
    copy = client(state, read_only=True).copy_of(server, model)
    return _at_path(model, copy) if copy else None


_IN_STORE: Mapping[str, Callable[[State, Server, Model], ModelShape | None]] = {
    Ollama.store_folder: _in_ollama_store,
    HuggingFaceEngine.store_folder: partial(_among_copies, HuggingFaceModels),
    FileEngine.store_folder: partial(_among_copies, FileModels),
}


def shape_in_hub(source: str, cache: Path, env: Mapping[str, str]) -> ModelShape:
    """An hf:// address: from a cache in Hugging Face's layout, else from the hub or its mirror."""
    match = re.fullmatch(HUB_SOURCE, source)
    if not match or ".." in source:
        raise GpufleetError(f"{source}: expected {HUB_FORM}.")
    cached = CachedRepository(cache, match["repo"])
    snapshot = cached.folder / "snapshots" / str(cached.commit(match["revision"]))
    if (snapshot / match["file"]).is_file() if match["file"] else cached.has(match["revision"]):
        return shape_of_path(snapshot / (match["file"] or ""))
    from .remote_headers import shape_on_hub  # most runs find the model on the node

    with about(source):
        return shape_on_hub(source, env)


def shape_in_ollama(name: str, stores: Sequence[Path], env: Mapping[str, str], *, insecure: bool = False) -> ModelShape:
    """From the first store that has the model, else from its registry."""
    with about(name):
        for folder in stores:
            if manifest := Manifests(folder).read(name):
                return _of_stored(Manifests(folder), manifest)
        from .remote_headers import in_registry

        return _of_manifest(*in_registry(name, env, insecure=insecure), "blobs/sha256:")


def _of_stored(manifests: Manifests, manifest: str) -> ModelShape:
    return _of_manifest(manifests.runnable(manifest), opener_in(manifests.blobs), "sha256-")


def _of_manifest(manifest: Mapping[str, Any], open_blob: Opener, prefix: str) -> ModelShape:
    def blobs(*kinds: str) -> list[str]:
        layers = map(Values, Values(manifest).items("layers")[:MOST_PARTS])
        digests = (str(it.get("digest")) for it in layers if str(it.get("mediaType")).rpartition(".")[2] in kinds)
        return [prefix + it[7:] for it in digests if re.fullmatch(r"sha256[:-][0-9a-f]{64}", it)]

    if not blobs("model"):
        raise GpufleetError("it has no GGUF weights: it may be a cloud model, or one for MLX.")
    shape = shape_of_gguf(headers(open_blob, blobs("model")), headers(open_blob, blobs("projector", "adapter")))
    own = [Values(read_json(open_blob, name)).number("num_ctx") for name in blobs("params")]
    return replace(shape, own_context=min(max(own, default=0), 10**9))
