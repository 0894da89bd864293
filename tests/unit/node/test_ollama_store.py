"""Ollama's second store layout, as its pull request 16590 writes it."""

import hashlib
import json
import os

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.requests import Model
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import Server
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.ollama_models import OllamaModels
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.ollama_store import Fetched, Store
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.shapes import shape_in_ollama
from ansible_collections.gpufleet.llm.plugins.module_utils._node.state import State
from tests.lab.models import tiny_gguf

SOURCE = "hf://org/tiny"


@pytest.fixture
def store(tmp_path):
    made = Store(State(tmp_path), Server())
    made.blobs.mkdir(parents=True)
    return made


def blob(store, data):
    digest = hashlib.sha256(data).hexdigest()
    (store.blobs / f"sha256-{digest}").write_bytes(data)
    return {"digest": f"sha256:{digest}", "size": len(data)}


def manifest(store, weights):
    return json.dumps({"layers": [{"mediaType": "application/vnd.ollama.image.model", **blob(store, weights)}]})


def listing(store, **by_runner):
    children = [{"digest": blob(store, it.encode())["digest"], "runner": name} for name, it in by_runner.items()]
    return json.dumps({"manifests": [{"digest": f"sha256:{'0' * 64}", "runner": "mlx"}, *children]})


def link(store, text, path="ollama.com/library/tiny/latest"):
    file = store.folder / "manifests-v2" / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.symlink_to(f"../../../../blobs/{blob(store, text.encode())['digest'].replace(':', '-')}")
    return file


def test_the_second_layout_is_read_first_and_names_its_hosts_otherwise(store):
    old, new = manifest(store, b"old"), manifest(store, b"new")
    store.put("tiny", old)
    link(store, new)
    link(store, new, "models.example.org%3A5000/lab/Tiny/v1")
    assert store.manifest("tiny") == store.manifest("models.example.org:5000/lab/tiny:v1") == new


def test_a_promoted_model_is_served_in_both_layouts_and_a_dropped_one_in_neither(store):
    old, new = manifest(store, b"old"), manifest(store, b"new")
    file = link(store, old)
    target = file.resolve()
    store.put("tiny", new)
    assert file.read_text() == (store.folder / "manifests/registry.ollama.ai/library/tiny/latest").read_text() == new
    assert target.read_text() == old, "a blob is never written through its link"
    store.drop("tiny")
    assert store.manifest("tiny") is None


def test_a_pull_by_an_older_server_is_not_hidden_by_the_second_layout(store):
    store.put("tiny", pulled := manifest(store, b"new"))
    os.utime(link(store, manifest(store, b"old")), (1, 1), follow_symlinks=False)
    assert store.manifests.last_written("tiny") == pulled


def test_nothing_that_a_list_of_manifests_needs_is_deleted(store):
    link(store, listing(store, ggml=manifest(store, b"one"), llamacpp=manifest(store, b"other")))
    needed = set(os.listdir(store.blobs))
    blob(store, b"unused")
    store.release(set(os.listdir(store.blobs)))
    assert set(os.listdir(store.blobs)) == needed


def test_a_model_that_ollama_has_converted_is_still_ours_and_current(store, tmp_path):
    ours = manifest(store, b"as imported")
    store.stage("tiny", Fetched(ours, SOURCE))
    store.promote("tiny")
    models, server = OllamaModels(State(tmp_path), read_only=True), Server(models=(Model("tiny", SOURCE),))
    file = link(store, listing(store, ggml=ours, llamacpp=manifest(store, tiny_gguf(tmp_path / "t").read_bytes())))
    assert (models.lacking(server), store.is_foreign("tiny")) == ([], False)
    assert shape_in_ollama("tiny", [store.folder], {}).architecture == "llama"

    file.unlink()
    link(store, listing(store, llamacpp=manifest(store, b"the user's")))
    assert (models.lacking(server), store.is_foreign("tiny")) == (list(server.models), True)
