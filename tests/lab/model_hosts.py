"""Loopback stand-ins for the two places that models come from: an Ollama registry and a Hugging Face mirror."""

import hashlib
import json
import math
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        host = self.server
        host.requests.append((self.path, self.headers.get("Authorization")))
        path = urlsplit(self.path).path  # as a proxy, it is asked for the whole URL
        status, body, headers = (200, host.pages[path], {}) if path in host.pages else (404, b"{}", {})
        if host.token and self.headers.get("Authorization") != f"Bearer {host.token}":
            status, body = 401, b"{}"
        elif path in host.moved:
            status, headers = 302, {"Location": host.moved[path]}
        elif status == 200 and (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            status, body = 206, body[int(wanted[1]) : int(wanted[2]) + 1 if wanted[2] else None]
        elif "/blobs/" in path:  # Ollama asks where a blob is before it downloads
            headers["Location"] = f"http://{host.address}{path}"
        if "/resolve/" in path and len(body) > host.most_bytes:
            status, body = 400, b""
        self.send_response(status)
        length = {"Connection": "close"} if path in host.short_once else {"Content-Length": len(body)}
        for name, value in {**headers, **length}.items():
            self.send_header(name, str(value))
        self.end_headers()
        for cuts in (it for it in (host.cut_once, host.short_once) if path in it):
            cuts.remove(path)
            body = body[: len(body) // 2]
        if path in host.stall_once:
            host.stall_once.remove(path)
            self.wfile.write(body[: len(body) // 2])
            self.rfile.read()  # until the client gives up
        elif path in host.held and self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            host.held[path].wait(120)
            self.wfile.write(body[len(body) // 2 :])
        elif self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815


class ModelHost(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.pages, self.requests, self.cut_once, self.token = {}, [], set(), None
        self.stall_once, self.short_once, self.moved = set(), set(), {}
        self.most_bytes = math.inf  # of a file in one answer, as on the hub's CDN
        self.held = {}  # by path, the event that its second half waits for
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def publish_in_registry(self, name, gguf):
        def layer(media_type, data):
            digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
            self.pages[f"/v2/{name}/blobs/{digest}"] = data
            return {"mediaType": media_type, "digest": digest, "size": len(data)}

        config = json.dumps({"model_format": "gguf", "model_family": "llama"}).encode()
        manifest = {
            "schemaVersion": 2,
            "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
            "config": layer("application/vnd.docker.container.image.v1+json", config),
            "layers": [layer("application/vnd.ollama.image.model", gguf.read_bytes())],
        }
        self.pages[f"/v2/{name}/manifests/latest"] = json.dumps(manifest).encode()
        return f"{self.address}/{name}"

    def publish_on_hub(self, repo, revision, files, claimed_size=None, checksum=None):
        tree = []
        for name, data in files.items():
            self.pages[f"/{repo}/resolve/{revision}/{name}"] = data
            lfs = {"oid": checksum or hashlib.sha256(data).hexdigest()}
            tree.append({"type": "file", "path": name, "size": claimed_size or len(data), "lfs": lfs})
        self.pages[f"/api/models/{repo}/tree/{revision}"] = json.dumps(tree).encode()
        return f"hf://{repo}@{revision}"

    def publish_branch(self, repo, branch, files, **listed):
        """A commit of its own, which the branch then names."""
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.publish_on_hub(repo, commit, files, **listed)
        for revision in (branch, commit):
            self.pages[f"/api/models/{repo}/revision/{revision}"] = json.dumps({"sha": commit}).encode()
        return self.publish_on_hub(repo, branch, files, **listed)

    def fetched(self):
        """The names of the hub's files that were asked for since the last call."""
        names = [path.rpartition("/")[2] for path, _ in self.requests if "/resolve/" in path]
        self.requests.clear()
        return names
