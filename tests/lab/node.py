"""Talking to a node's entry as the Pulumi provider does, which is several times quicker than a playbook."""

import functools
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from ansible_collections.gpufleet.llm.plugins.module_utils._node.bundle import bundle
from tests.lab import site


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


class Node:
    settings: dict

    def send(self, request):
        raise NotImplementedError

    def request(self, op, args, check=False, **settings):
        return json.dumps(
            {"op": op, "node": "gpu1", "settings": {**self.settings, **settings}, "check": check, "args": args}
        )

    def ask(self, op, args=None, check=False, **settings):
        return json.loads(self.send(self.request(op, args or {}, check, **settings)))

    def attempt(self, *servers, check=False, owner="prod", settings=None, **orders):
        return self.ask("converge", {"owner": owner, "instances": servers, **orders}, check, **(settings or {}))

    def converge(self, *servers, **options):
        result = self.attempt(*servers, **options)
        assert result["errors"] == [], result["errors"]
        return result

    def refused(self, *servers, **options):
        """The one message of a run that fails."""
        (error,) = self.attempt(*servers, **options)["errors"]
        return error

    def servers(self, **query):
        result = self.ask("list", {"health": False, **query})
        assert result["errors"] == [], result["errors"]
        return {server["name"]: server for server in result["instances"]}


@functools.cache
def _core():
    """Unpacked, so that Python keeps what it compiles."""
    folder = tempfile.TemporaryDirectory(prefix="gpufleet-core-")
    zipfile.ZipFile(io.BytesIO(bundle())).extractall(folder.name)
    return folder


class LocalNode(Node):
    def __init__(self, place):
        self.place, self.settings, self.core = place, dict(place.settings), _core().name

    def start(self, request):
        child = subprocess.Popen(
            [sys.executable, self.core], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=self.place.env
        )
        child.stdin.write(request + "\n")
        child.stdin.flush()
        return child

    def send(self, request):
        return self.start(request).communicate(timeout=600)[0]

    def answer(self, server, model="tiny"):
        return (site.answer if server["engine"] == "ollama" else site.completion)(server["url"], model)

    def environment(self, server):
        return site.environment_of(server["pid"])

    def kill(self, server):
        os.kill(server["pid"], signal.SIGKILL)
        eventually(lambda: self.servers()[server["name"]]["status"] == "dead")

    def leftovers(self):
        return site.processes_under(self.place.folder)

    def exists(self, path):
        return Path(path).exists()
