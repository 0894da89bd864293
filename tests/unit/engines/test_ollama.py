"""What a spec may say of Ollama's models, and how long they stay loaded."""

import hashlib

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._engines.base import Site
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.registry import ENGINES
from ansible_collections.gpufleet.llm.plugins.module_utils._model.cards import Binding, Gpu
from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError, SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.requests import Model
from ansible_collections.gpufleet.llm.plugins.module_utils._model.revision import Revision
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain, read
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import Server, Sku, fetch_key
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.gguf_parts import joined
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.ollama_sources import LocalSource
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.sources import hash_of
from ansible_collections.gpufleet.llm.plugins.module_utils._node.state import State
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.uploads import source_of
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet
from tests.lab.gguf_variants import tiny_parts
from tests.lab.models import tiny_gguf


@pytest.mark.parametrize(
    ("sharing", "keys", "seconds"),
    [
        ("exclusive", {}, "-1"),
        ("mig", {}, "-1"),
        ("shared", {}, None),
        (None, {}, None),
        ("exclusive", {"warm": []}, None),
        ("exclusive", {"keep_alive": 0}, "0"),
        ("shared", {"keep_alive": "30m"}, "1800"),
        (None, {"keep_alive": "forever"}, "-1"),
        ("exclusive", {"env": {"OLLAMA_KEEP_ALIVE": "1h"}}, "1h"),
    ],
)
def test_models_stay_loaded_on_cards_of_a_servers_own_unless_the_spec_says_otherwise(sharing, keys, seconds):
    server = read(Server, {"name": "chat", "models": ["tiny"], **keys})
    cards = {"devices": (Binding("GPU-a", sharing, 8192),), "cards": (Gpu("GPU-a"),)} if sharing else {}
    revision = Revision("prod", "1", "process", server, "", "127.0.0.1", 1, **cards)
    assert not list(ENGINES["ollama"].faults(server))
    assert ENGINES["ollama"].environment(revision, Site("", 1, "", False)).get("OLLAMA_KEEP_ALIVE") == seconds


def test_settings_read_back_equal_and_reach_ollama_in_its_own_types():
    model = read(Model, {"name": "m", "system": " {{ x }}\n", "parameters": {"num_ctx": 512.0, "stop": "\n"}})
    assert {read(Model, plain(model)), read(Model, plain(model, full=True))} == {model}
    assert repr(model.settings) == repr({"system": " {{ x }}\n", "parameters": {"num_ctx": 512, "stop": ["\n"]}})


def fleet(models, one=None, other=None, engine="ollama", **more):
    skus = {f"s{at}": {"engine": engine, "models": [it]} for at, it in enumerate(models)}
    instances = {f"i{sku}": {"sku": sku, **(where or {})} for sku, where in zip(skus, (one, other), strict=False)}
    return read_fleet({"name": "prod", "skus": skus, "instances": instances, **more})


@pytest.mark.parametrize(
    ("engine", "keys", "fault"),
    [
        ("vllm", {"system": "Be brief."}, r"models\[0\].system: is no key of a vllm model"),
        ("ollama", {"parameters": {"temprature": 0}}, 'Did you mean "temperature"'),
        ("ollama", {"parameters": {"num_ctx": "long"}}, "num_ctx: expected a whole number"),
        ("ollama", {"system": ""}, "system: is empty"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(engine, keys, fault):
    with pytest.raises(SpecError, match=fault):
        fleet([{"name": "org/m", **keys}], engine=engine)


@pytest.mark.parametrize("second", [{"from": "/srv/v2.gguf"}, {"system": "Be brief."}])
@pytest.mark.parametrize(
    ("one", "other", "are_apart"),
    [
        ({"node": "a"}, {"node": "b"}, True),
        ({"selector": {"ring": "old", "site": "x"}}, {"selector": {"ring": "new"}}, True),
        ({"node": "a"}, {"selector": {"ring": "new"}}, True),
        ({"node": "b"}, {"selector": {"ring": "new"}}, False),
        ({"node": "a"}, {"node": "a"}, False),
        ({"node": "a"}, {"prefer_node": "b"}, False),
        ({"selector": {"site": "x"}}, {"selector": {"ring": "new"}}, False),
    ],
)
def test_two_versions_of_a_name_need_instances_that_cannot_meet(one, other, are_apart, second):
    arguments, facility = (["m", {"name": "m:latest", **second}], one, other), {"labels": {"a": {"ring": "old"}}}
    if are_apart:
        assert len(fleet(*arguments, facility=facility).instances) == 2
    else:
        with pytest.raises(SpecError, match="apart with `node` or `selector`"):
            fleet(*arguments, facility=facility)


def test_the_keys_that_nodes_have_recorded_stay_as_they_were(tmp_path):
    file = tiny_gguf(tmp_path / "folder" / "tiny.gguf")
    digest, seen = hashlib.sha256(file.read_bytes()).hexdigest(), (file.stat().st_size, file.stat().st_mtime_ns)
    for path, name in ((file, "model.gguf"), (file.parent, "tiny.gguf")):
        source = LocalSource(State(tmp_path), Model("m", str(path)))
        assert (source.signature(), source.content()) == (hash_of({name: seen}), hash_of({name: digest}))
    assert (
        fetch_key(Sku(), Model("m")) == '["ollama", null, "m", null, false]' != fetch_key(Sku(), Model("m", system="A"))
    )


def test_joined_parts_are_the_whole_file_and_mixed_ones_are_refused(tmp_path):
    parts = tiny_parts(tmp_path)
    assert b"".join(joined(parts, 1000)) == tiny_gguf(tmp_path / "whole.gguf").read_bytes()
    with pytest.raises(GpufleetError, match="not those of one model"):
        next(joined([*parts[:2], tiny_parts(tmp_path, count=4)[2]], 1000))


def test_a_copy_of_one_part_brings_them_all(tmp_path):
    parts = tiny_parts(tmp_path)
    tiny_gguf(tmp_path / "unrelated.gguf")
    model = Model("m", str(parts[1]), copy=True)
    assert source_of(model).files == {it.name: it for it in parts}
    parts[0].unlink()
    with pytest.raises(GpufleetError, match=f"{parts[0]} cannot be read"):
        source_of(model)
