"""Headers from Hugging Face and from Ollama's registries. Each answer is dropped once its header has been read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from ..._engines.headers.gguf import MOST_HEADER_BYTES, parts_of
from ..._engines.headers.gguf_shape import shape_of_gguf
from ..._model.errors import GpufleetError
from ..._model.shape import ModelShape
from ..host.http_client import NoAnswerError, RefusedError, RemoteClient, Response
from .header_files import Opener, headers, shape_of_folder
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
    return shape_of_folder(start_of, [file.path for file in repository.files() if "/" not in file.path], _MOST_SHARDS)


def registry_opener(host: str, repository: str, env: Mapping[str, str], *, insecure: bool) -> Opener:
    """Opens manifests/TAG and blobs/DIGEST."""
    client = RemoteClient(f"{'http' if insecure else 'https'}://{host}/v2/{repository}", env)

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

    return open_file
