import json
import shutil
import socket
import struct

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import Sku
from ansible_collections.gpufleet.llm.plugins.module_utils._model.shape import shape_key
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.header_files import shape_of_path
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.shapes import read_local_shapes, read_shapes
from ansible_collections.gpufleet.llm.plugins.module_utils._node.state import State
from tests.lab.model_hosts import ModelHost
from tests.lab.models import tiny_gguf
from tests.lab.sized_models import put_in_store

from . import configs

HEADER = json.dumps({"w": {"dtype": "F32", "shape": [1000, 1000], "data_offsets": [0, 4_000_000]}}).encode()
FOLDER = {
    "config.json": json.dumps(configs.LLAMA_8B).encode(),
    "model.safetensors": struct.pack("<Q", len(HEADER)) + HEADER,
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_gguf(tmp_path_factory.mktemp("models") / "tiny.gguf")


@pytest.fixture
def host():
    server = ModelHost()
    yield server
    server.close()


@pytest.fixture
def on_node(tmp_path, host):
    """The shape of one model, or why there is none."""

    def shape(model, **keys):
        sku = read(Sku, {"models": [model], "env": {"HF_ENDPOINT": f"http://{host.address}"}, **keys})
        shapes, why_not = read_shapes([sku], State(tmp_path))
        return {**shapes, **why_not}[shape_key(sku.models[0])]

    return shape


def test_one_name_from_two_sources_has_two_shapes(tmp_path, tiny):
    other = tiny_gguf(tmp_path / "other.gguf", embedding=True)
    skus = [read(Sku, {"models": [{"name": "m", "from": str(path)}]}) for path in (tiny, other)]
    shapes, why_not = read_shapes(skus, State(tmp_path))
    assert ([shapes[shape_key(it.models[0])].embedding for it in skus], why_not) == ([False, True], {})


def test_a_stored_model_is_read_with_its_own_context(on_node, tmp_path, tiny):
    put_in_store(tmp_path / "store", "tiny", tiny, num_ctx=777)
    shape = on_node("Tiny", models_dir=str(tmp_path / "store"))
    assert (shape.own_context, shape.weight_bytes) == (777, shape_of_path(tiny).weight_bytes)


def test_a_model_that_is_not_stored_is_read_from_its_registry(on_node, host, tiny):
    assert on_node({"name": host.publish_in_registry("lab/tiny", tiny), "insecure": True}) == shape_of_path(tiny)
    assert "answers 404" in on_node({"name": f"{host.address}/lab/other", "insecure": True})


def test_a_registry_out_of_reach_is_a_reason_not_a_failure(on_node):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot be reached" in on_node({"name": f"127.0.0.1:{closed.getsockname()[1]}/a/b", "insecure": True})


def test_the_hub_is_asked_with_the_skus_token(on_node, host, tiny):
    host.token = "secret"
    source = host.publish_on_hub("org/chat", "main", FOLDER)
    host.publish_on_hub("org/gguf", "main", {"tiny.gguf": tiny.read_bytes()})
    token = {"secret_env": {"HF_TOKEN": "secret"}}
    assert on_node("org/chat", engine="vllm", **token).weight_bytes == 2_000_000
    assert on_node({"name": "m", "from": "hf://org/gguf/tiny.gguf"}, **token) == shape_of_path(tiny)
    assert "answers 401" in on_node({"name": "m", "from": source})


def test_the_nodes_cache_spares_the_hub(on_node, host, tmp_path):
    snapshot = tmp_path / "models/huggingface/models--org--chat/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    for name, data in FOLDER.items():
        (snapshot / name).write_bytes(data)
    assert on_node({"name": "m", "from": f"hf://org/chat@{snapshot.name}"}, engine="vllm").weight_bytes == 2_000_000
    assert host.requests == []


def test_a_copied_model_is_read_on_the_controller(on_node, tmp_path, tiny):
    shutil.copy(tiny, tmp_path / "mine.gguf")
    model = {"name": "m", "from": str(tmp_path / "mine.gguf"), "copy": True}
    sku = read(Sku, {"models": [model, "other"]})
    assert read_local_shapes(sku.models[:1]) == ({shape_key(sku.models[0]): shape_of_path(tiny)}, {})
    assert "has not been copied" in on_node(model)
