"""Reading a container engine over its unix socket, with the standard library alone."""

from __future__ import annotations

import http.client
import json
import os
import socket
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB

TIMEOUT_S = 60
_TAIL_LINES = 5000


def runtime_folder() -> str:
    return os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}"


def find_socket() -> str:
    """The engine that this user's `docker` command would most likely reach."""
    if host := os.environ.get("DOCKER_HOST"):
        if not host.startswith("unix://"):
            raise GpufleetError("DOCKER_HOST names no unix:// socket, and servers must run on this node. Unset it.")
        return host.removeprefix("unix://")
    paths = ["/var/run/docker.sock", "/run/podman/podman.sock"]
    if os.geteuid():
        paths = [f"{runtime_folder()}/docker.sock", paths[0], f"{runtime_folder()}/podman/podman.sock"]
    found = list(filter(os.path.exists, paths))
    if not found:
        raise GpufleetError("There is no Docker or Podman socket. Install Docker, or set DOCKER_HOST.")
    return next((path for path in found if os.access(path, os.W_OK)), found[0])


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self.path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(TIMEOUT_S)
        self.sock.connect(self.path)


def _unframed(stream: bytes) -> str:
    """Unless the container has a terminal, each piece of its log comes behind a header of eight bytes."""
    pieces, at = [], 0
    while stream[at : at + 4] in (b"\0\0\0\0", b"\1\0\0\0", b"\2\0\0\0"):
        end = at + 8 + int.from_bytes(stream[at + 4 : at + 8], "big")
        pieces.append(stream[at + 8 : end])
        at = end
    return (b"".join(pieces) if pieces else stream).decode(errors="replace")


def epoch(moment: str) -> str | None:
    """An RFC 3339 time as the Engine's `since`; None for the zero time."""
    if not moment or moment.startswith("0001"):
        return None
    zone = "+00:00" if moment.endswith("Z") else moment[-6:]
    fraction = moment[20:].removesuffix("Z").removesuffix(zone)
    return f"{int(datetime.fromisoformat(moment[:19] + zone).timestamp())}.{fraction:0<9}"


class EngineSocket:
    """One connection, kept open. Raises GpufleetError if the engine cannot be reached."""

    def __init__(self, path: str | None = None) -> None:
        self.path = path or find_socket()
        self._connection = UnixConnection(self.path)
        response, __ = self._get("/_ping")
        release = response.getheader("Libpod-Api-Version") or ""
        self.podman = bool(release)
        self.podman_release = tuple(int(part) for part in release.split(".")[:2] if part.isdigit())

    def _get(self, target: str, most: int | None = None) -> tuple[http.client.HTTPResponse, bytes]:
        reused = self._connection.sock is not None
        try:
            self._connection.request("GET", target)
            response = self._connection.getresponse()
            body = response.read(most)
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            if reused and isinstance(error, ConnectionError):  # the engine drops an idle connection
                return self._get(target, most)
            if isinstance(error, PermissionError):
                raise GpufleetError(f"This user may not use {self.path}. Use become, or join its group.") from None
            raise GpufleetError(f"Docker does not answer at {self.path}: {error}. Start or restart it.") from None
        if not response.isclosed():
            self._connection.close()
        if response.status >= 400 and response.status != 404:
            raise GpufleetError(f"Docker refuses {target}: {body.decode(errors='replace').strip()[:500]}")
        return response, body

    def get(self, path: str, **query: object) -> Any:
        """The answer's JSON; None for what does not exist."""
        response, body = self._get(f"{quote(path, safe='/:@')}?{urlencode(query)}")
        try:
            return None if response.status == 404 else json.loads(body)
        except ValueError:
            raise GpufleetError(f"What answers at {self.path} is not Docker. Check DOCKER_HOST.") from None

    def containers(self, labels: Sequence[str] = (), *, stopped_too: bool = True) -> list[dict[str, Any]]:
        """Summaries of those that have all these labels, each as `name` or `name=value`."""
        filters = json.dumps({"label": list(labels)} if labels else {})
        return self.get("/containers/json", all=int(stopped_too), filters=filters) or []

    def inspect(self, name: str) -> dict[str, Any] | None:
        found: dict[str, Any] | None = self.get(f"/containers/{name}/json")
        return found

    def _log(self, container: dict[str, Any], most: int, **query: object) -> tuple[str, bool]:
        """The text, and whether that is all of it."""
        response, body = self._get(f"/containers/{container['Id']}/logs?stdout=1&stderr=1&{urlencode(query)}", most)
        return "" if response.status == 404 else _unframed(body), len(body) < most

    def last_lines(self, container: dict[str, Any], lines: int) -> str:
        return "\n".join(self._log(container, 16 * MIB, tail=lines)[0].splitlines()[-lines:])

    def log_ends(self, container: dict[str, Any]) -> str:
        """The start and the end of its present run; of all its runs, if it has crashed."""
        # StartedAt is noted a moment after the first lines, so go by the end of the run before.
        sound = container["State"]["Running"] and not container.get("RestartCount")
        since = epoch(container["State"].get("FinishedAt")) if sound else None
        query = {"since": since} if since else {}
        head, whole = self._log(container, 2 * MIB, **query)
        if whole:
            return head
        return head[: head.rfind("\n") + 1] + self._log(container, 16 * MIB, tail=_TAIL_LINES, **query)[0]
