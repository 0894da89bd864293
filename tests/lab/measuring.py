"""A real Ollama that loads models and says how much memory they take."""

import contextlib
import hashlib
import shutil
import subprocess
import time
from pathlib import Path

from .paths import LAB, LabError
from .ports import free_port
from .site import call

OLLAMA = LAB / "tools" / "bin" / "ollama"


class Scales:
    def __init__(self, home, env):
        self.url = f"http://127.0.0.1:{free_port()}"
        self.store = home / "models"
        self.env = {"HOME": str(home), "OLLAMA_HOST": self.url, "OLLAMA_MODELS": str(self.store), **env}
        self.env |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_NOPRUNE": "1", "OLLAMA_MAX_LOADED_MODELS": "1"}

    def create(self, name, folder):
        """Have Ollama import safetensors. Its command would leave out the sub-folders."""
        files = {}
        (self.store / "blobs").mkdir(parents=True, exist_ok=True)
        for path in filter(Path.is_file, folder.rglob("*")):
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            shutil.copyfile(path, self.store / "blobs" / f"sha256-{digest}")
            files[str(path.relative_to(folder))] = f"sha256:{digest}"
        call(self.url, "/api/create", {"model": name, "files": files, "stream": False})

    def show(self, name):
        return call(self.url, "/api/show", {"model": name})

    def reported_mib(self, name, context):
        path = "/api/embed" if "embedding" in self.show(name)["capabilities"] else "/api/generate"
        call(self.url, path, {"model": name, "options": {"num_ctx": context}})
        (size,) = (it["size"] for it in call(self.url, "/api/ps")["models"] if it["name"] == f"{name}:latest")
        return size / 2**20


@contextlib.contextmanager
def measuring(home, **env):
    scales = Scales(home, env)
    with (home / "log").open("ab") as log:
        server = subprocess.Popen([OLLAMA, "serve"], env=scales.env, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while True:
            with contextlib.suppress(OSError):
                call(scales.url, "/api/version")
                break
            if server.poll() is not None or time.monotonic() > deadline:
                raise LabError(f"Ollama did not start: {(home / 'log').read_text()[-2000:]}")
            time.sleep(0.1)
        yield scales
    finally:
        server.terminate()
        server.wait()
