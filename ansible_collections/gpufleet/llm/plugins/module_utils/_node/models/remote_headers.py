"""Headers and sizes from Hugging Face and from Ollama's registries. No weights are fetched."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..._engines.gguf_files import parts_of, pick_gguf
from ..._engines.headers.gguf import MOST_HEADER_BYTES
from ..._engines.headers.gguf_shape import shape_of_gguf
from ..._engines.headers.values import Values
from ..._engines.ollama.names import manifest_path
from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.shape import ModelShape
from ..host.http_client import NoAnswerError, RefusedError, RemoteClient, Response
from .header_files import Opener, headers, read_json, shape_of_folder, shape_of_ggufs
from .huggingface import Repository

TIMEOUT_S = 10
_MOST_SHARDS = 4
_RANGE = {"Range": f"bytes=0-{MOST_HEADER_BYTES + 7}"}
_MANIFEST = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}


def shape_on_hub(source: str, env: Mapping[str, str]) -> ModelShape:
    repository = Repository(source, env, TIMEOUT_S)

    @contextlib.contextmanager
    def start_of(name: str) -> Iterator[Response]:
        with (
            repository.asking(),
            repository.client.open(repository.path_of(name), None, TIMEOUT_S, headers=_RANGE) as it,
        ):
            yield it

    if repository.file:
        return shape_of_gguf(headers(start_of, parts_of(repository.file)))
    names = [file.path for file in repository.files()]
    if repository.quant:
        return shape_of_ggufs(start_of, pick_gguf(names, "it", quant=repository.quant))
    return shape_of_folder(
        start_of, [it for it in names if "/" not in it or it.lower().endswith(".gguf")], _MOST_SHARDS
    )


def size_on_hub(source: str, env: Mapping[str, str], pick: Callable[[Sequence[str], str], list[str]]) -> int:
    """Of the file that the address names, or else of those that `pick` takes from the repository."""
    repository = Repository(source, env, TIMEOUT_S)
    sizes = {file.path: file.size for file in repository.files()}
    return sum(sizes.get(name, 0) for name in ([repository.file] if repository.file else pick(list(sizes), source)))


def size_in_registry(model: Model, env: Mapping[str, str]) -> int:
    manifest, __ = in_registry(model.name, env, insecure=model.insecure)
    return sum(Values(layer).number("size") for layer in Values(manifest).items("layers"))


def in_registry(name: str, env: Mapping[str, str], *, insecure: bool) -> tuple[Mapping[str, Any], Opener]:
    """An Ollama model's manifest, and what opens its blobs/DIGEST."""
    path = manifest_path(name)
    if path is None:
        raise GpufleetError("Ollama names models [host/][namespace/]model[:tag].")
    host, namespace, model, tag = path.split("/")
    client = RemoteClient(f"{'http' if insecure else 'https'}://{host}/v2/{namespace}/{model}", env)

    @contextlib.contextmanager
    def open_file(name: str) -> Iterator[Response]:
        try:
            with client.open(
                f"/{name}", None, TIMEOUT_S, headers=_RANGE if name.startswith("blobs/") else _MANIFEST
            ) as it:
                yield it
        except RefusedError as error:
            raise GpufleetError(f"it is not in the store, and {host} answers {error.status}. Check the name.") from None
        except NoAnswerError as error:
            raise GpufleetError(f"it is not in the store, and {host} cannot be reached: {error.cause}.") from None

    return read_json(open_file, f"manifests/{tag}"), open_file
