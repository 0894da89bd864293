"""What is fetched from Hugging Face, against a stand-in on loopback."""

import json
from dataclasses import replace

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models import huggingface
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.huggingface_cache import MODEL, CachedRepository
from tests.lab.model_hosts import ModelHost

SHARDS = {f"model-0000{it}-of-00002.safetensors": f"shard {it}".encode() for it in (1, 2)}
INDEX = {"model.safetensors.index.json": json.dumps({"weight_map": {it: it for it in SHARDS}}).encode()}
NATIVE = {"consolidated.safetensors": b"0123456789" * 3}
CONFIGS = {"config.json": b"{}", "params.json": b"{ }"}
FOR_VLLM, FOR_SGLANG = (replace(MODEL, spare=it, takes_any_layout=False) for it in ("transformers", "mistral"))


@pytest.fixture
def hub(tmp_path):
    host = ModelHost()
    host.cached = CachedRepository(tmp_path, "org/m")
    host.publish_branch("org/m", "main", {**CONFIGS, **SHARDS, **INDEX, **NATIVE})
    yield host
    host.close()


def fetch(hub, contents=MODEL, **env):
    hub.cached.fetch(None, {"HF_ENDPOINT": f"http://{hub.address}", "HF_TOKEN": "", **env}, contents)
    return set(hub.fetched())


@pytest.mark.parametrize(
    ("checksum", "token", "problem"),
    [
        ("*" * 64, "", "is gated, and needs HF_TOKEN in secret_env, of an account .* licence at http://.*/org/m"),
        ("*" * 64, "hf_x", "is gated, and needs an HF_TOKEN that may read it"),
        ("../elsewhere", "", "no SHA-256. HF_ENDPOINT"),
    ],
)
def test_a_listing_without_checksums_is_refused_before_a_byte_is_stored(hub, checksum, token, problem):
    hub.publish_branch("org/m", "main", {**CONFIGS, **NATIVE}, checksum=checksum)
    with pytest.raises(GpufleetError, match=problem):
        fetch(hub, HF_TOKEN=token)
    assert not hub.cached.folder.exists()


def test_a_file_too_large_for_one_answer_comes_in_ranges_also_after_a_break(hub, monkeypatch):
    hub.publish_branch("org/m", "main", {**CONFIGS, **NATIVE})
    monkeypatch.setattr(huggingface, "PIECE_BYTES", 8)
    hub.most_bytes = 7
    with pytest.raises(GpufleetError, match=r"as large as consolidated\.safetensors .* `hf download`"):
        fetch(hub)
    hub.most_bytes = 8
    hub.cut_once.update(it for it in hub.pages if "consolidated" in it)
    fetch(hub)
    assert (hub.cached.snapshot(None) / "consolidated.safetensors").read_bytes() == NATIVE["consolidated.safetensors"]


@pytest.mark.parametrize(
    ("first", "its_own", "second", "the_rest"),
    [(FOR_VLLM, NATIVE, FOR_SGLANG, {**SHARDS, **INDEX}), (FOR_SGLANG, {**SHARDS, **INDEX}, FOR_VLLM, NATIVE)],
)
def test_the_other_layout_is_added_only_for_a_server_that_loads_it(hub, first, its_own, second, the_rest):
    assert fetch(hub, first) == {*CONFIGS, *its_own}
    assert (hub.cached.has(None, first), hub.cached.has(None, second)) == (True, False)
    assert fetch(hub, second) == set(the_rest)
    assert (hub.cached.has(None, first), hub.cached.has(None, second)) == (True, True)


@pytest.mark.parametrize("weights", [NATIVE, {**SHARDS, **INDEX}])
@pytest.mark.parametrize("contents", [FOR_VLLM, FOR_SGLANG])
def test_a_repository_with_one_layout_gives_that_to_either_engine(hub, weights, contents):
    hub.publish_branch("org/m", "main", {**CONFIGS, **weights})
    assert fetch(hub, contents) == {*CONFIGS, *weights}
    assert hub.cached.has(None, contents)


def test_a_snapshot_with_both_layouts_is_whole_for_all_and_is_mended_whole(hub):
    fetch(hub)
    assert (hub.cached.has(None, FOR_VLLM), hub.cached.has(None, FOR_SGLANG)) == (True, True)
    (hub.cached.snapshot(None) / min(SHARDS)).resolve().unlink()
    assert fetch(hub, FOR_VLLM) == {min(SHARDS)}
    assert hub.cached.has(None, FOR_VLLM)
