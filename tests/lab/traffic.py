"""Clients of a gateway."""

import contextlib
import http.client
import json
import os
import threading
from collections import Counter
from pathlib import Path

from tests.lab.node import eventually

TOKEN = "lab-token-0123456789"
# With one thread: several spin while they wait for each other, and a busy machine then takes minutes.
STREAM = {"model": "tiny", "prompt": "Hello", "options": {"num_predict": 400, "num_thread": 1}}


def request(link, path, body=None, token=TOKEN, method=None):
    """The status and the whole text."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    link.request(method or ("GET" if body is None else "POST"), path, body and json.dumps(body), headers)
    response = link.getresponse()
    return response.status, response.read().decode()


def connect(port):
    return http.client.HTTPConnection("127.0.0.1", port, timeout=300)


def completion(model="tiny", **more):
    return {"prompt": "Hello", "max_tokens": 8, **more, "model": model}


def haproxies_under(folder):
    """Each master and its workers; a reload would replace a worker."""
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            process = Path("/proc", pid)
            if (process / "comm").read_text() == "haproxy\n" and (process / "cwd").readlink().is_relative_to(folder):
                found.add(int(pid))
    return found


class Load:
    """Streams without a pause on connections that are kept alive, and never retries."""

    def __init__(self, port, clients=3, path="/api/generate", body=STREAM, ending='"done_reason":"length"'):
        self.path, self.body, self.ending = path, body, ending
        self.outcomes, self._done = Counter(), threading.Event()
        self._threads = [threading.Thread(target=self._stream, args=(port,)) for _ in range(clients)]

    def _stream(self, port):
        link = connect(port)
        while not self._done.is_set():
            try:
                status, text = request(link, self.path, self.body)
                whole = status == 200 and self.ending in text.rstrip().rpartition("\n")[2]
                outcome = "whole" if whole else f"{status} {text[-200:]}"
            except (OSError, http.client.HTTPException) as error:
                outcome, link = repr(error), connect(port)
            self.outcomes[outcome] += 1
            self._done.wait(0.05 if outcome == "whole" else 0.2)

    def await_more(self, count):
        enough = self.outcomes["whole"] + count
        eventually(lambda: self.outcomes["whole"] >= enough)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        eventually(lambda: self.outcomes)
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()
