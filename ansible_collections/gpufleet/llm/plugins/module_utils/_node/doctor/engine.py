"""The requests of the Docker Engine that change something or stream, with the standard library alone."""

from __future__ import annotations

import contextlib
import http.client
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from ..._doctor.condense import BLOCK
from ..._model.errors import GpufleetError
from ..host.docker_socket import EngineSocket, UnixConnection, epoch
from .logs import LIMIT_S, Chunks
from .target import Json

_PATIENCE_S = 600  # for silence; a stop lasts as long as the container's own grace


def _frames(response: http.client.HTTPResponse) -> Chunks:
    """Each piece of the output comes behind eight bytes that end with its length."""
    while header := response.read(8):
        size = int.from_bytes(header[4:], "big")
        for at in range(0, size, BLOCK):
            yield response.read(min(BLOCK, size - at))


class Engine(EngineSocket):
    @contextlib.contextmanager
    def ask(
        self, method: str, route: str, body: Any = None, timeout: float = _PATIENCE_S, /, **query: object
    ) -> Iterator[http.client.HTTPResponse]:
        """A body is JSON, or else a tar stream."""
        is_json = isinstance(body, dict)
        headers = {"Content-Type": "application/json" if is_json else "application/x-tar"} if body else {}
        with contextlib.closing(UnixConnection(self.path)) as connection:
            try:
                connection.connect()
                connection.sock.settimeout(timeout)
                target = f"{quote(route, safe='/:@')}?{urlencode(query)}"
                connection.request(method, target, json.dumps(body) if is_json else body, headers)
                response = connection.getresponse()
                if response.status >= 400:
                    said = response.read(2000).decode(errors="replace").strip()
                    with contextlib.suppress(ValueError, KeyError, TypeError):
                        said = json.loads(said)["message"]
                    raise GpufleetError(f"Docker refuses: {said.rstrip('.')}.")
                yield response
            except (OSError, http.client.HTTPException) as error:
                raise GpufleetError(f"Docker does not answer at {self.path}: {error}.") from None

    def post(self, path: str, body: Json | None = None, **query: Any) -> Any:
        with self.ask("POST", path, body, **query) as response:
            return json.loads(response.read() or "null")

    def remove(self, container: str) -> None:
        """Its volumes stay."""
        if self.inspect(container):
            with self.ask("DELETE", f"/containers/{container}", force=1):
                pass

    def pull(self, image: str) -> None:
        with self.ask("POST", "/images/create", fromImage=image) as events:
            for line in filter(bytes.strip, events):
                if said := json.loads(line).get("error"):
                    raise GpufleetError(f"Docker refuses: {said}")

    def copy(self, source: str, target: str, path: str) -> None:
        folder = path.rpartition("/")[0] or "/"
        with self.ask("GET", f"/containers/{source}/archive", path=path) as archive:
            blocks = iter(lambda: archive.read(BLOCK), b"")
            with self.ask("PUT", f"/containers/{target}/archive", blocks, path=folder):
                pass

    def log(self, container: Json, lines: int | None) -> Chunks:
        # StartedAt is noted a moment after the first lines, so go by the end of the run before.
        since = epoch(container["State"].get("FinishedAt")) or 0
        path = f"/containers/{container['Id']}/logs"
        with self.ask("GET", path, None, 3 * LIMIT_S, stdout=1, stderr=1, since=since, tail=lines or "all") as response:
            yield from iter(lambda: response.read1(BLOCK), b"") if container["Config"].get("Tty") else _frames(response)

    def output_of(self, container: str, *argv: str) -> str:
        wish = {"Cmd": argv, "AttachStdout": True, "AttachStderr": True, "Tty": True}
        made = self.post(f"/containers/{container}/exec", wish)
        with self.ask("POST", f"/exec/{made['Id']}/start", {"Tty": True}, LIMIT_S) as response:
            return response.read(BLOCK).decode(errors="replace")
