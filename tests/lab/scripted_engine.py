"""A server that answers as a test tells it to, for what no real engine does on demand."""

import contextlib
import json
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def whole(self, data, status=200):
        text = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text)

    def stream(self, *pieces, ends=True):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in (*pieces, *[b""] * ends):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def hold(self, meanwhile=b""):
        """Until it is let go, or the gateway hangs up."""
        with contextlib.suppress(ConnectionError):
            while not select.select([self.connection], [], [], 0)[0]:
                if self.server.let_go.wait(0.01):
                    return
                self.wfile.write(meanwhile)
        self.server.hung_up += 1

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = iter(lambda: self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2], b"")
        return b"".join(pieces)

    def _answer(self):
        engine = self.server
        if self.command == "GET":
            if self.path in engine.pages:
                return engine.pages[self.path](self)
            listed = {"models": [{"name": f"{it}:latest", "size": 1} for it in engine.listed]}
            return self.whole({"version": engine.version} if self.path == "/api/version" else listed)
        seen = Seen(self.command, self.path, {name.lower(): it for name, it in self.headers.items()}, self._body())
        engine.seen.append(seen)
        with contextlib.suppress(ConnectionError):
            return engine.script(self)

    do_GET = do_POST = do_DELETE = _answer  # noqa: N815


def serves(handler):
    handler.whole({"server": handler.server.name, "usage": {"prompt_tokens": 3, "completion_tokens": 5}})


def holds(handler):
    handler.hold()
    serves(handler)


def drips(handler):
    handler.stream(ends=False)
    handler.hold(b"5\r\ndrip\n\r\n")


class ScriptedEngine(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, name, *models, host="127.0.0.1", **route):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), _Handler)
        self.name, self.listed, self.version, self.script = name, list(models), "0.24.0", serves
        self.pages = {}  # by path, a script for GET
        self.seen, self.hung_up, self.let_go = [], 0, threading.Event()
        self.route = {
            "name": name,
            "node": "gpu1",
            "address": host,
            "port": self.server_port,
            "models": models,
            **route,
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.let_go.set()
        self.shutdown()
        self.server_close()
