"""Real Ollama builds for the CPU, old to new, are read correctly."""

import hashlib
import json
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.condense import condense
from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.diagnose import diagnose
from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.log import Log
from tests.lab.models import tiny_gguf
from tests.lab.ports import free_port
from tests.lab.programs import installed_ollama

OLDEST = "0.1.12"  # has no server config line, no /api/ps, and a llama.cpp too old for the lab's model
VERSIONS = ("0.5.12", "0.9.6", "0.12.10", "0.24.0")
CARD = {"id": "GPU-1", "vendor": "nvidia", "model": "NVIDIA L4"}


@contextmanager
def serving(version, home, **env):
    """Run a server that appends to home/log, and yield a function that calls it."""
    address = f"127.0.0.1:{free_port()}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path, body=None):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        with opener.open(f"http://{address}{path}", data, timeout=120) as reply:
            return reply.read()

    # With no PATH, 0.1 finds no nvidia-smi even on a machine that has one.
    env = {"HOME": str(home), "TMPDIR": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", **env}
    with (home / "log").open("ab") as log:
        server = subprocess.Popen([installed_ollama(version), "serve"], env=env, stdout=log, stderr=log)
    try:
        while True:
            assert server.poll() is None, (home / "log").read_text()
            try:
                call("/")
                break
            except urllib.error.URLError as error:
                if not isinstance(error.reason, ConnectionError):
                    raise
                time.sleep(0.02)
        yield call
    finally:
        server.terminate()
        server.wait()


def log_in(home):
    with (home / "log").open("rb") as log:
        return condense(log)


def test_the_oldest_format_is_read(tmp_path):
    with serving(OLDEST, tmp_path):
        got = diagnose({"log": log_in(tmp_path), "host": {"gpus": []}})
    assert (got.backend, got.cause, got.version) == ("cpu", "no_gpu", OLDEST)


@pytest.mark.parametrize("debug", ["0", "1"])
@pytest.mark.parametrize("version", VERSIONS)
def test_the_latest_start_and_its_load_are_read(version, debug, tmp_path):
    # No card of the machine that runs this is to be found, and the first start hides them in another way.
    with serving(version, tmp_path, CUDA_VISIBLE_DEVICES="99", ROCR_VISIBLE_DEVICES="99"):
        pass
    with serving(version, tmp_path, CUDA_VISIBLE_DEVICES="-1", ROCR_VISIBLE_DEVICES="-1", OLLAMA_DEBUG=debug) as call:
        assert diagnose({"log": log_in(tmp_path)}).backend == "cpu"
        model = tiny_gguf(tmp_path / "tiny.gguf").read_bytes()
        digest = f"sha256:{hashlib.sha256(model).hexdigest()}"
        call(f"/api/blobs/{digest}", model)
        call("/api/create", {"model": "tiny", "files": {"tiny.gguf": digest}, "stream": False})
        call("/api/generate", {"model": "tiny", "stream": False})
        log, ps = log_in(tmp_path), json.loads(call("/api/ps"))

    got = diagnose({"log": log, "ps": ps, "host": {"gpus": [CARD]}})
    assert (got.backend, got.cause, got.version, got.gpus) == ("cpu", "hidden_by_env", version, ())
    assert "The server has CUDA_VISIBLE_DEVICES=-1." in got.evidence
    assert got.fix.env == {"CUDA_VISIBLE_DEVICES": None}
    # Each source tells by itself.
    assert diagnose({"log": log[log.index(Log(log).last("launch").text) :]}).backend == "cpu"
    assert diagnose({"ps": ps}).backend == "cpu"
