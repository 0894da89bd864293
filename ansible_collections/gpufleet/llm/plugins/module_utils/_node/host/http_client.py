"""JSON over HTTP to a server on this node. No proxy applies."""

from __future__ import annotations

import http.client
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ..._model.errors import GpufleetError


class NoAnswerError(GpufleetError):
    """The connection failed, broke or timed out."""


class RefusedError(GpufleetError):
    """The server answered with an error."""


def _complaint(body: bytes) -> str:
    text = body.decode(errors="replace").strip()
    try:
        error = json.loads(text)["error"]
        return str(error.get("message", error) if isinstance(error, dict) else error)
    except (ValueError, KeyError, TypeError):
        return text[:500]


class Client:
    def __init__(self, address: str, port: int, headers: Mapping[str, str] | None = None) -> None:
        self.address, self.port, self.headers = address, port, dict(headers or {})

    def _lines(self, path: str, body: Any, timeout: float) -> Iterator[bytes]:
        connection = http.client.HTTPConnection(self.address, self.port, timeout=max(timeout, 0.1))
        try:
            data = None if body is None else json.dumps(body)
            headers = {"Content-Type": "application/json", **self.headers}
            connection.request("GET" if body is None else "POST", path, data, headers)
            response = connection.getresponse()
            if response.status >= 400:
                raise RefusedError(_complaint(response.read(65536)) or f"HTTP {response.status} for {path}")
            yield from response
        except (OSError, http.client.HTTPException) as error:
            raise NoAnswerError(f"no answer to {path}: {error}") from None
        finally:
            connection.close()

    def call(self, path: str, body: Any = None, timeout: float = 30) -> Any:
        """GET, or POST with a body. An empty answer is None."""
        return self._parse(path, b"".join(self._lines(path, body, timeout)))

    def stream(self, path: str, body: Any, timeout: float) -> Iterator[Any]:
        """One JSON value a line. The timeout is for silence, not for the whole."""
        for line in filter(bytes.strip, self._lines(path, body, timeout)):
            event = self._parse(path, line)
            if "error" in event:
                raise RefusedError(_complaint(line))
            yield event

    @staticmethod
    def _parse(path: str, text: bytes) -> Any:
        try:
            return json.loads(text) if text.strip() else None
        except ValueError:
            raise RefusedError(f"the answer to {path} is not JSON: {_complaint(text)}") from None
