"""A restart hides a fault that shows only at a load, so verifying loads a model."""

from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._node.doctor import verify
from ansible_collections.gpufleet.llm.plugins.module_utils._node.doctor.examine import Findings
from ansible_collections.gpufleet.llm.plugins.module_utils._node.host.http_client import RefusedError
from tests.unit.doctor.logs import CPU, CUDA, read

STORED = [{"name": "big", "size": 9}, {"name": "small", "size": 2}, {"name": "cloud", "size": 1, "remote_host": "x"}]


def loads(monkeypatch, line, loaded=(), refusal=None):
    made = []

    def call(path, body=None, timeout=None):
        if path == "/api/show":
            return {"capabilities": ["embedding" if body["model"] == "e" else "completion"]}
        if body:
            made.append((path, body["model"]))
        if refusal and path == "/api/generate":
            raise RefusedError(refusal)
        return {"models": STORED}

    api = SimpleNamespace(call=call)
    before = Findings({"log": "old", "ps": {"models": [{"name": name} for name in loaded]}}, read(line), [], api)
    # The first look still finds the log of the start before.
    looks = iter([before, *[Findings({"log": "new"}, read(CUDA), [], api)] * 2])
    monkeypatch.setattr(verify, "examine", lambda target, host: next(looks))
    monkeypatch.setattr(verify.time, "sleep", lambda seconds: None)
    assert verify.verify(SimpleNamespace(refresh=lambda: True), before, {}, 300).evidence["log"] == "new"
    return made


def test_the_model_that_was_loaded_is_run_or_else_the_smallest_if_the_fault_came_late(monkeypatch):
    assert loads(monkeypatch, CPU, ["big"]) == [("/api/generate", "big")]
    assert loads(monkeypatch, CUDA) == [("/api/generate", "small")]
    assert loads(monkeypatch, CPU) == []


def test_an_embedding_model_embeds(monkeypatch):
    assert loads(monkeypatch, CPU, ["e"]) == [("/api/embed", "e")]


def test_a_model_that_no_longer_runs_fails_the_repair(monkeypatch):
    with pytest.raises(GpufleetError, match="big does not run: runner terminated"):
        loads(monkeypatch, CPU, ["big"], "runner terminated")
