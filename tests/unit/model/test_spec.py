import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.instance import Instance
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import keys_of, plain, read
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import Server, Sku, spec_hash
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.replicas import ask


def spec(sku=None, **instance):
    return {"name": "prod", "skus": {"s": sku or {}}, "instances": {"chat": {"sku": "s", **instance}}}


def server(sku=None, **instance):
    return ask(read_fleet(spec(sku, **instance)), []).requests[0].server


def faults(written):
    with pytest.raises(SpecError) as error:
        read_fleet(written)
    return dict(error.value.faults)


def test_an_instances_devices_and_host_paths_replace_the_skus_only_when_given():
    sku = {"devices": ["A100"], "host_paths": ["/a"], "require_gpu": True}
    assert server(sku, devices=[], host_paths=[]) == server(sku)
    own = server(sku, devices=["L4"], host_paths=["/b"])
    assert ([it.model for it in own.device_requests], [it.path for it in own.host_paths]) == ([("L4",)], ["/b"])
    assert (server(sku, devices="none").device_requests, server(sku, devices="none").gpu_need) == ((), False)


def test_the_environment_is_layered_trimmed_and_kept_in_order():
    env = server({"env": {" B ": 1, "A": True, "": "x", "C": 0.5}}, env={"D": False, "B": 2.0}).env
    assert list(env.items()) == [("B", "2"), ("A", "1"), ("C", "0.5"), ("D", "0")]


def test_every_fault_is_reported_at_once_with_its_path_and_the_nearest_spelling():
    found = faults(
        {
            "name": "prod",
            "skus": {
                "chat": {"devices": [{"modle": "A100"}, {"sharing": "shared"}], "cpus": "many"},
                "unused": {"engine": "olama"},
            },
            "instances": {
                "a": {"sku": "caht"},
                "b": {},
                "c": {"sku": "chat", "replicas": -1, "env": {"OLLAMA_HOST": "x"}},
            },
        }
    )
    assert found.keys() == {
        "skus.chat.devices[0].modle",
        "skus.chat.devices[1].memory",
        "skus.chat.cpus",
        "skus.unused.engine",
        "instances.a.sku",
        "instances.b.sku",
        "instances.c.replicas",
        "instances.c.env.OLLAMA_HOST",
    }
    assert 'Did you mean "model"?' in found["skus.chat.devices[0].modle"]
    assert 'Did you mean "ollama"?' in found["skus.unused.engine"]
    assert 'Did you mean "chat"?' in found["instances.a.sku"]


@pytest.mark.parametrize(
    ("written", "path"),
    [
        (spec({"devcies": ["A100"], "require_gpu": True}), "skus.s.devcies"),
        (spec({"require_gpu": True}), "skus.s.require_gpu"),
        (spec({"version": 0.3}), "skus.s.version"),
        (spec({"models": ["a"], "warm": ["b"]}), "skus.s.warm[0]"),
        (spec({"models": [{"name": "a", "from": "here.gguf"}]}), "skus.s.models[0].from"),
        (spec({"models": [{"name": "a", "from": "hf://org/../x"}]}), "skus.s.models[0].from"),
        (spec({"devices": [{"sharing": "hami", "memory": 0}]}), "skus.s.devices[0].memory"),
        (spec({"registries": {"r": {"username": "u"}}}), "skus.s.registries.r.auth"),
        (spec({"host_paths": [{"path": "/a", "mode": 755}]}), "skus.s.host_paths[0].mode"),
        (spec(purge=True), "instances.chat.purge"),
        (spec(replicas=10**9), "instances.chat.replicas"),
        (spec(port="80-70"), "instances.chat.port"),
        (spec(bind="everywhere"), "instances.chat.bind"),
        (spec(spread="shelf"), "instances.chat.spread"),
        ({**spec(), "name": "../x"}, "name"),
        ({**spec(), "facility": {"budgets": [{"where": {"rak": "r1"}}]}}, "facility.budgets[0].where.rak"),
    ],
)
def test_one_mistake_is_one_fault(written, path):
    assert list(faults(written)) == [path]


def test_a_fault_never_repeats_a_secret():
    wrong = {"secret_env": {"A": ["hunter2"], "B=hunter2": ""}, "api_key": ["hunter2"], "registries": {"r": "hunter2"}}
    found = faults(spec(wrong, secret_env="hunter2"))
    assert len(found) == 5
    assert "hunter2" not in str(found)


def test_a_server_reads_back_from_what_is_stored_and_only_secrets_are_left_out():
    sku = {
        "devices": [{"sharing": "shared", "memory": "12.5%"}],
        "secret_env": {"A": "hunter2"},
        "warm": [],
        "memory": "1G",
    }
    whole = server(sku, port="8000-8010", allow_from=["10.0.0.1/8"])
    assert read(Server, json.loads(json.dumps(plain(whole, secrets=True)))) == whole
    assert "hunter2" not in json.dumps(plain(whole, full=True)) + repr(whole)


def test_the_hash_is_the_one_that_running_servers_were_given():
    """Another value would restart every user's servers at an upgrade."""
    sku = {"models": ["llama3.1:8b"], "devices": ["4090"], "context": 8192, "secret_env": {"A": "b"}}
    assert spec_hash(server(sku), "prod") == "94bc5e6769f876b6"
    assert spec_hash(server({**sku, "require_gpu": True, "watts": 1}, protect=True), "prod") == "94bc5e6769f876b6"
    assert spec_hash(server({**sku, "secret_env": {"A": "c"}}), "prod") != "94bc5e6769f876b6"


WORDS = st.sampled_from([*keys_of(Sku), *keys_of(Instance), "from", "path", "count", "sharing", "none", "25%"])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.integers(), inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(WORDS, ANYTHING, max_size=4), st.dictionaries(WORDS, ANYTHING, max_size=4))
def test_any_data_is_either_refused_or_reads_back_equal(sku, instance):
    with contextlib.suppress(SpecError):
        for request in ask(read_fleet({**spec(sku), "instances": {"chat": {"sku": "s", **instance}}}), []).requests[:1]:
            stored = plain(request.server, secrets=True)
            assert spec_hash(read(Server, stored, lenient=True), "prod") == spec_hash(request.server, "prod")


def aliased(width, depth):
    """As YAML's anchors build it: small in memory, and vast when it is walked."""
    value = "x"
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (spec({"env": aliased(1, 100_000)}), "nested deeper than the limit of 12"),
        (spec({"args": aliased(1000, 6)}), "more than the limit of 3000000 values"),
        ({**spec(), "instances": {f"i{n}": {"sku": "s", "replicas": 10_000} for n in range(21)}}, "200000 servers"),
    ],
    ids=["deep", "vast", "many"],
)
def test_a_spec_past_a_limit_is_refused_by_that_limit(written, said):
    (problem,) = faults(written).values()
    assert said in problem
