"""Headers from Hugging Face and from Ollama's registries. Each answer is dropped once its header has been read."""

from __future__ import annotations

import contextlib
import http.client
import os
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from typing import IO, Any

from ..._engines.headers.gguf import MOST_HEADER_BYTES, parts_of
from ..._engines.headers.gguf_shape import shape_of_gguf
from ..._model.errors import GpufleetError
from ..._model.shape import ModelShape
from .header_files import Opener, headers, shape_of_folder
from .huggingface import Repository

TIMEOUT_S = 10
_MOST_SHARDS = 4
_RANGE = {"Range": f"bytes=0-{MOST_HEADER_BYTES + 7}"}


@contextlib.contextmanager
def whole_answers() -> Iterator[None]:
    try:
        yield
    except (http.client.HTTPException, ValueError) as error:
        raise GpufleetError(f"the request failed: {error!r}.") from None


class _Headers(Repository):
    """A repository that gives up soon, and asks only for the start of a file."""

    def _open(self, url: str, offset: int = 0) -> Any:
        sent = {"User-Agent": "gpufleet", **(_RANGE if "/resolve/" in url else {})}
        if self.token and url.startswith(f"{self.endpoint}/"):
            sent["Authorization"] = f"Bearer {self.token}"
        try:
            return self.opener.open(urllib.request.Request(url, headers=sent), timeout=TIMEOUT_S)
        except urllib.error.HTTPError as error:
            error.close()
            raise GpufleetError(
                f"{self.endpoint} answers {error.code}. Check the name and the revision; "
                "a gated or private repository needs HF_TOKEN."
            ) from None

    def start_of(self, name: str) -> Any:
        return self._open(f"{self.endpoint}/{self.name}/resolve/{self.revision}/{urllib.parse.quote(name)}")


def shape_on_hub(source: str, env: Mapping[str, str]) -> ModelShape:
    repository = _Headers(source, env)
    with whole_answers():
        if repository.file:
            return shape_of_gguf(headers(repository.start_of, parts_of(repository.file)))
        names = [file.path for file in repository.files() if "/" not in file.path]
        return shape_of_folder(repository.start_of, names, _MOST_SHARDS)


def registry_opener(host: str, repository: str, env: Mapping[str, str], *, insecure: bool) -> Opener:
    """Opens manifests/TAG and blobs/DIGEST."""
    env = {**os.environ, **env}
    proxies = {scheme: url for scheme in ("http", "https") if (url := env.get(f"{scheme.upper()}_PROXY"))}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies or None))
    accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}

    def open_file(name: str) -> IO[bytes]:
        url = f"{'http' if insecure else 'https'}://{host}/v2/{repository}/{name}"
        sent = {"User-Agent": "gpufleet", **(_RANGE if name.startswith("blobs/") else accept)}
        try:
            response: IO[bytes] = opener.open(urllib.request.Request(url, headers=sent), timeout=TIMEOUT_S)
        except urllib.error.HTTPError as error:
            error.close()
            raise GpufleetError(f"it is not in the store, and {host} answers {error.code}. Check the name.") from None
        except OSError as error:
            raise GpufleetError(f"it is not in the store, and {host} cannot be reached: {error}.") from None
        return response

    return open_file
