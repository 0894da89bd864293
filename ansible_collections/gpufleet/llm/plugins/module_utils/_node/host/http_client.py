"""The node's one HTTP client: for servers and Docker on the node, and for whatever is downloaded."""

from __future__ import annotations

import contextlib
import json
import socket
import string
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urljoin, urlsplit

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from .files import require_space
from .proxies import ProxyServer, proxy_for

if TYPE_CHECKING:
    from http.client import HTTPConnection, HTTPResponse

ATTEMPTS = 4
SILENCE_S = 300  # of a download
_MOST_REDIRECTS = 10


class NoAnswerError(GpufleetError):
    """The connection failed, broke or timed out."""

    def __init__(self, path: str, cause: object) -> None:
        super().__init__(f"no answer to {path}: {cause}")
        self.cause = cause


class RefusedError(GpufleetError):
    """The server answered with an error."""

    def __init__(self, said: str, status: int = 0) -> None:
        super().__init__(said)
        self.status = status


@contextlib.contextmanager
def _answering(path: str) -> Iterator[None]:
    from http.client import HTTPException

    try:
        yield
    except (OSError, HTTPException, ValueError) as error:  # the last for an address that is none
        raise NoAnswerError(path, error) from None


def _complaint(body: bytes) -> str:
    text = body.decode(errors="replace").strip()
    try:
        said = json.loads(text)
        error = said.get("error") or said["message"]
        return str(error.get("message", error) if isinstance(error, dict) else error)
    except (ValueError, KeyError, AttributeError):
        return text[:500]


class Response:
    """Reading it raises only NoAnswerError and RefusedError, so an OSError beside it is the caller's own."""

    def __init__(self, path: str, raw: HTTPResponse) -> None:
        self.path, self.status, self.headers, self._raw = path, raw.status, raw.headers, raw

    def read(self, most: int | None = None) -> bytes:
        with _answering(self.path):
            return self._raw.read(most)

    def blocks(self, most: int = MIB) -> Iterator[bytes]:
        """As they arrive."""
        with _answering(self.path):
            yield from iter(lambda: self._raw.read1(most), b"")
        if self._raw.length:
            raise NoAnswerError(self.path, "the answer broke off")

    def _parse(self, text: bytes) -> Any:
        try:
            return json.loads(text) if text.strip() else None
        except ValueError:
            raise RefusedError(f"the answer to {self.path} is not JSON: {_complaint(text)}") from None

    def json(self) -> Any:
        """An empty answer is None."""
        return self._parse(self.read())

    def events(self) -> Iterator[Any]:
        """One JSON value a line. A failure that comes midway is only a line in an answer that began well."""
        with _answering(self.path):
            for line in filter(bytes.strip, self._raw):
                event = self._parse(line)
                if "error" in event:
                    raise RefusedError(_complaint(line))
                yield event


class Client:
    """For one server, which alone gets `headers`, and which is reached directly. Timeouts are for silence."""

    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self.url, self.headers = url.rstrip("/"), dict(headers or {})

    def _connect(self, url: str, timeout: float, proxy: ProxyServer | None = None) -> HTTPConnection:
        from http.client import HTTPConnection, HTTPSConnection  # slow, and a node without servers asks nothing

        target, first = urlsplit(url), urlsplit(proxy.url if proxy else url)
        if target.scheme not in ("http", "https") or not target.hostname or not first.hostname:
            raise ValueError("the address or the proxy is no http or https URL")
        kind = HTTPSConnection if "https" in (target.scheme, first.scheme) else HTTPConnection
        connection = kind(first.hostname, first.port or kind.default_port, timeout=timeout)
        if proxy and target.scheme == "https":
            connection.set_tunnel(target.hostname, target.port or kind.default_port, proxy.headers)
        return connection

    def _proxy(self, url: str) -> ProxyServer | None:
        return None

    def _release(self, connection: HTTPConnection, raw: HTTPResponse) -> None:
        raw.close()
        connection.close()

    def _send(
        self, method: str, url: str, body: Any, headers: Mapping[str, str], timeout: float
    ) -> tuple[HTTPConnection, HTTPResponse]:
        parts, proxy = urlsplit(url), self._proxy(url)
        sent = {"User-Agent": "gpufleet", **(self.headers if parts[:2] == urlsplit(self.url)[:2] else {}), **headers}
        target = parts._replace(scheme="", netloc="", fragment="").geturl()
        if proxy and parts.scheme == "http":
            target, sent = url, {**sent, **proxy.headers}
        connection = self._connect(url, timeout, proxy)
        try:
            connection.request(method, target, body, sent)
            return connection, connection.getresponse()
        except BaseException:
            connection.close()
            raise

    @contextlib.contextmanager
    def open(
        self,
        path: str,
        body: Any = None,
        timeout: float = 30,
        method: str = "",
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[Response]:
        """GET, or POST with a body. A mapping is sent as JSON. `path` may be a whole URL."""
        method, url = method or ("GET" if body is None else "POST"), self.url + path if path.startswith("/") else path
        if isinstance(body, Mapping):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **(headers or {})}
        with _answering(path):
            connection, raw = self._send(method, url, body, headers or {}, max(timeout, 0.1))
        try:
            response = Response(path, raw)
            if raw.status >= 400:
                raise RefusedError(_complaint(response.read(65536)) or f"HTTP {raw.status} for {path}", raw.status)
            yield response
        finally:
            self._release(connection, raw)

    def call(self, path: str, body: Any = None, timeout: float = 30) -> Any:
        with self.open(path, body, timeout) as response:
            return response.json()

    def stream(self, path: str, body: Any, timeout: float) -> Iterator[Any]:
        with self.open(path, body, timeout) as response:
            yield from response.events()


class SocketClient(Client):
    """Over a unix socket. Its connection is kept for the next request."""

    def __init__(self, path: str) -> None:
        super().__init__("http://localhost")
        self.path = path
        self._idle: list[HTTPConnection] = []

    def __del__(self) -> None:
        for connection in self._idle:
            connection.close()

    def _connect(self, url: str, timeout: float, proxy: ProxyServer | None = None) -> HTTPConnection:
        connection = self._idle.pop() if self._idle else super()._connect(url, timeout)
        if connection.sock is None:
            connection.sock = socket.socket(socket.AF_UNIX)
            try:
                connection.sock.settimeout(timeout)
                connection.sock.connect(self.path)
            except OSError:
                connection.close()
                raise
        connection.sock.settimeout(timeout)
        return connection

    def _release(self, connection: HTTPConnection, raw: HTTPResponse) -> None:
        if not raw.isclosed():  # the rest of the answer would pass for the next one
            super()._release(connection, raw)
        self._idle.append(connection)

    def _send(
        self, method: str, url: str, body: Any, headers: Mapping[str, str], timeout: float
    ) -> tuple[HTTPConnection, HTTPResponse]:
        # The server may have dropped an idle connection, and only a GET can safely be sent twice.
        while self._idle:
            if method != "GET":
                self._idle[-1].close()
                break
            with contextlib.suppress(ConnectionError):
                return super()._send(method, url, body, headers, timeout)
        return super()._send(method, url, body, headers, timeout)


class RemoteClient(Client):
    """For a host out on the network: through the proxy that `env` or the node names, and after redirects."""

    def __init__(self, url: str, env: Mapping[str, str], headers: Mapping[str, str] | None = None) -> None:
        super().__init__(url, headers)
        self.env = env

    def _proxy(self, url: str) -> ProxyServer | None:
        return proxy_for(url, self.env)

    def _send(
        self, method: str, url: str, body: Any, headers: Mapping[str, str], timeout: float
    ) -> tuple[HTTPConnection, HTTPResponse]:
        for __ in range(_MOST_REDIRECTS):
            connection, raw = super()._send(method, url, body, headers, timeout)
            if raw.status // 100 != 3 or not (onward := raw.getheader("Location")):
                return connection, raw
            self._release(connection, raw)
            url = urljoin(url, quote(onward, safe=string.punctuation, encoding="latin-1"))
        raise ValueError("it redirects without end")

    def download(
        self, path: str, target: Path, advance: Callable[[int, int | None], None], factor: int = 1, most: int = 0
    ) -> None:
        """Go on from what `target` holds, also after a break. `factor` times the missing bytes must be free.

        With `most`, only so many more are asked for.
        """
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                self._append(path, target, advance, factor, most)
                return
            except (NoAnswerError, RefusedError) as error:
                if not attempts_left or (
                    isinstance(error, RefusedError) and error.status < 500 and error.status != 429
                ):
                    raise

    def _append(
        self, path: str, target: Path, advance: Callable[[int, int | None], None], factor: int, most: int
    ) -> None:
        with target.open("ab") as file:
            last = file.tell() + most - 1 if most else ""
            rest = {"Range": f"bytes={file.tell()}-{last}"} if file.tell() or most else {}
            with self.open(path, timeout=SILENCE_S, headers=rest) as response:
                if response.status != 206:
                    file.truncate(file.seek(0))
                length = response.headers.get("Content-Length", "")
                missing = int(length) if length.isdigit() else 0
                require_space(target.parent, missing * factor, "downloading it")
                size = file.tell() + missing if missing else None
                for block in response.blocks():
                    file.write(block)
                    advance(file.tell(), size)
