"""The few calls of the SDK's APIClient that the doctor and setup make, for a node that has no SDK."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .docker_socket import route
from .http_client import SocketClient


class PlainApiClient:
    def __init__(self, path: str, timeout: float) -> None:
        self.http, self.timeout = SocketClient(path), timeout

    def _ask(self, resource: str, body: Any = None, method: str = "POST", /, **query: object) -> Any:
        with self.http.open(route(f"/containers/{resource}", **query), body, self.timeout, method) as response:
            return response.json()

    def create_container_from_config(self, config: Mapping[str, Any], name: str) -> Any:
        return self._ask("create", config, name=name)

    def start(self, container: str) -> None:
        self._ask(f"{container}/start")

    def stop(self, container: str, timeout: int) -> None:
        self._ask(f"{container}/stop", t=timeout)

    def unpause(self, container: str) -> None:
        self._ask(f"{container}/unpause")

    def restart(self, container: str, timeout: int) -> None:
        self._ask(f"{container}/restart", t=timeout)

    def rename(self, container: str, name: str) -> None:
        self._ask(f"{container}/rename", name=name)

    def update_container(self, container: str, restart_policy: Mapping[str, Any]) -> None:
        self._ask(f"{container}/update", {"RestartPolicy": restart_policy})

    def remove_container(self, container: str, *, v: bool, force: bool) -> None:
        self._ask(container, None, "DELETE", v=int(v), force=int(force))

    def put_archive(self, container: str, path: str, data: Iterable[bytes]) -> None:
        self._ask(f"{container}/archive", data, "PUT", path=path)

    def pull(self, image: str, auth_config: Mapping[str, str] | None, **__: bool) -> Iterator[Any]:
        account = json.dumps(auth_config or {})
        headers = {"X-Registry-Auth": base64.urlsafe_b64encode(account.encode()).decode()}
        # Without a tag, the engine would pull them all.
        target = route("/images/create", fromImage=image if ":" in image.rpartition("/")[2] else f"{image}:latest")
        with self.http.open(target, None, self.timeout, "POST", headers) as response:
            yield from response.events()
