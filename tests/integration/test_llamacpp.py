"""Real llama-server, as the llamacpp engine and as a custom one."""

import json
import shutil
import urllib.error

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._node.host import procs
from tests.contract import check_contract, on_cards
from tests.lab.gguf_variants import PIRATE, tiny_adapter, tiny_parts
from tests.lab.models import tiny_gguf
from tests.lab.ports import free_port
from tests.lab.programs import installed_llama_server
from tests.lab.real_vllm import tiny_vllm_sku
from tests.lab.site import call, completion


@pytest.fixture
def sku(sku, ports):
    return {**sku, "engine": "llamacpp", "executable": str(installed_llama_server()), "port": ports}


@pytest.fixture
def custom(ggufs, ports):
    flags = ["--host", "{host}", "--port", "{port}", "--model", f"{{model}}/{ggufs[0].name}"]
    return {
        "name": "chat-1",
        "engine": "custom",
        "command": [str(installed_llama_server()), *flags],
        "health": "/v1/health",
        "models": [{"name": "tiny", "from": str(ggufs[0])}],
        "port": ports,
    }


def answer_of(node, server):
    return node.answer(node.converge(server)["instances"][0], server["models"][-1]["name"])


def test_llamacpp_keeps_the_contract(node, sku):
    check_contract(node, sku)


@pytest.mark.long
def test_vllm_keeps_the_contract(node, site, ports):
    check_contract(node, {**tiny_vllm_sku(site.folder / "tiny"), "port": ports})


def test_a_quantisation_is_fetched_from_the_hub_and_nothing_else(node, sku, ggufs, model_host):
    files = {f"tiny-{name}.gguf": it.read_bytes() for name, it in zip(("Q4_K_M", "Q8_0"), ggufs)}
    commit = "a" * 40
    model_host.publish_on_hub("org/tiny", commit, files)
    model_host.pages["/api/models/org/tiny/revision/main"] = json.dumps({"sha": commit}).encode()
    from_file = answer_of(node, on_cards({**sku, "models": [{"name": "tiny", "from": str(ggufs[1])}]}, "a"))
    server = on_cards({**sku, "env": {"HF_ENDPOINT": f"http://{model_host.address}"}}, "a")

    error = node.refused({**server, "models": [{"name": "tiny", "from": "hf://org/tiny:Q4_K"}]})
    assert "no GGUF file of Q4_K: tiny-Q4_K_M.gguf, tiny-Q8_0.gguf" in error
    assert "Nothing was stopped" in error
    server["models"] = [{"name": "org/tiny:q8_0"}]
    assert answer_of(node, server) == from_file
    assert [path for path, _ in model_host.requests if "/resolve/" in path] == [
        f"/org/tiny/resolve/{commit}/tiny-Q8_0.gguf"
    ]
    model_host.requests.clear()
    assert not node.converge(server)["changed"]
    assert model_host.requests == []


def test_a_changed_file_restarts_it_a_broken_one_is_rolled_back_and_clean_deletes_the_rest(node, site, sku):
    source = tiny_gguf(site.folder / "model.gguf")
    server = on_cards({**sku, "models": [{"name": "tiny", "from": str(source)}]}, "a")
    first = answer_of(node, server)
    tiny_gguf(source, 1)
    result = node.converge(server)
    assert result["steps"][0]["reason"] == "model tiny has changed"
    second = node.answer(result["instances"][0])
    assert second != first

    source.write_bytes(source.read_bytes()[:5000])
    assert "the previous server is running" in node.refused(server)
    assert node.answer(node.servers()["chat-1"]) == second
    source.unlink()
    node.kill(node.servers()["chat-1"])
    assert answer_of(node, server) == second, "with the source gone, the copy that has served is taken"
    tiny_gguf(source, 1)
    node.converge(server, clean=True)
    (kept,) = site.state.glob("models/files/.gpufleet/copies/*/model.gguf")
    assert kept.read_bytes() == source.read_bytes()


@pytest.mark.parametrize("folder", [False, True])
def test_what_is_inside_models_dir_is_served_in_place(node, site, sku, ggufs, folder):
    (store := site.folder / "far" / "store").mkdir(parents=True)
    (site.folder / "link").symlink_to(store)
    source = shutil.copy(ggufs[0], store)
    models = [{"name": "tiny", "from": str(store) if folder else source}]
    server = on_cards({**sku, "models_dir": str(site.folder / "link"), "models": models}, "a")
    assert answer_of(node, server)
    assert [str(it) for it in store.rglob("*.gguf") if not it.is_symlink()] == [source]
    assert not node.converge(server)["changed"]


def test_a_key_guards_it_and_a_slice_is_sized_by_the_estimate(node, sku):
    server = {**sku, "name": "chat-1", "api_key": "s3cret-key", "devices": [{"sharing": "shared"}], "keep_alive": "1h"}
    (made,) = node.converge(server)["instances"]
    assert 768 < made["devices"][0]["memory_mib"] < 900
    with pytest.raises(urllib.error.HTTPError, match="401"):
        completion(made["url"])
    with open(f"/proc/{made['pid']}/cmdline") as file:
        arguments = file.read()
    assert "--sleep-idle-seconds\x003600" in arguments
    assert "s3cret" not in arguments


def test_both_are_routed_to_by_the_gateway(site, sku, custom, ports):
    port, own = free_port(), {"name", "port"}
    custom["models"][0]["name"] = "other"
    spec = {
        "name": "prod",
        "skus": {name: {k: v for k, v in it.items() if k not in own} for name, it in (("a", sku), ("b", custom))},
        "instances": {name: {"sku": name, "port": ports} for name in "ab"},
        "gateway": {"node": "gpu1", "port": port},
    }
    try:
        site.deploy(spec)
        url = f"http://127.0.0.1:{port}"
        assert sorted(it["id"] for it in call(url, "/v1/models")["data"]) == ["other", "tiny"]
        assert completion(url, "tiny") == completion(url, "other") != ""
        assert not site.deploy(spec).changed()
    finally:
        site.deploy({"name": "prod", "prune": True})


def test_a_custom_engine_is_verified_by_its_own_route_key_and_cards(node, custom):
    assert answer_of(node, custom)
    assert not node.converge(custom)["changed"]
    assert "did not answer within 2 s" in node.refused({**custom, "health": "/ready", "ready_timeout": 2})
    assert "answers without the key. Give the server the same key" in node.refused({**custom, "api_key": "k3y"})
    assert "cannot be shown to use the GPU" in node.refused(on_cards(custom, "a"))
    assert node.answer(node.servers()["chat-1"])
    node.converge({**custom, "api_key": "k3y", "secret_env": {"LLAMA_API_KEY": "k3y"}})
    assert node.servers(health=True)["chat-1"]["healthy"]


def test_a_custom_engine_that_is_not_told_where_to_listen_is_refused(node, custom):
    command = [it for it in custom["command"] if "host" not in it]
    assert "Write {host} and {port}" in node.refused({**custom, "command": command})
    assert "command: /no/such is not a program" in node.refused(
        {**custom, "command": ["/no/such", *custom["command"][1:]]}
    )
    assert node.leftovers() == []


def test_a_worker_with_no_environment_is_ended_though_its_server_has_died(node, site, custom):
    """vLLM's workers overwrite theirs with a title."""
    script = f'env -i sleep 600 & echo $! >{site.folder}/worker; exec "$@"'
    (made,) = node.converge({**custom, "command": ["/bin/sh", "-c", script, "sh", *custom["command"]]})["instances"]
    worker = int((site.folder / "worker").read_text())
    node.kill(made)
    assert procs.start_time(worker)
    node.converge({"name": "chat-1", "state": "absent"})
    assert procs.start_time(worker) is None


def test_parts_answer_as_the_whole_file_and_an_adapter_changes_the_answer(node, site, sku):
    whole = answer_of(node, on_cards(sku, "a"))
    parts = {"name": "tiny", "from": str(tiny_parts(site.folder / "parts")[-1])}
    assert answer_of(node, on_cards({**sku, "models": [parts]}, "a")) == whole
    adapter = {"name": "pirate", "base": "tiny", "from": str(tiny_adapter(site.folder / "pirate.gguf"))}
    assert answer_of(node, on_cards({**sku, "models": [parts, adapter]}, "a")) == PIRATE != whole
