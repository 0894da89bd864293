"""vLLM, SGLang and card sharing on the process runtime. The engines and the hub are stand-ins."""

import json
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain
from tests.lab import engine_stand_in
from tests.lab.ports import free_port
from tests.lab.rollouts import batches
from tests.lab.site import snapshot

KEY = "sk-$ecret%key"
both_engines = pytest.mark.parametrize("engine", ["vllm", "sglang"])


@pytest.fixture(autouse=True)
def _engines(node, model_host, tmp_path):
    (tmp_path / "bin").mkdir()
    for name in engine_stand_in.VERSIONS:
        (tmp_path / "bin" / name).write_text(f"#!{sys.executable}\n{Path(engine_stand_in.__file__).read_text()}")
        (tmp_path / "bin" / name).chmod(0o755)
    node.settings["engine_path"] = [str(tmp_path / "bin")]
    node.place.env["HF_ENDPOINT"] = f"http://{model_host.address}"


def write_model(folder, weights, **config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_text(weights)
    return folder


def publish(host, revision, weights, **more):
    files = {"config.json": b"{}", "model.safetensors": weights.encode(), **more}
    return {"name": "tiny", "from": host.publish_branch("org/tiny", revision, files)}


def adapter_files(weights, rank=8):
    return {"adapter_config.json": json.dumps({"r": rank}).encode(), "adapter_model.safetensors": weights.encode()}


def write_adapter(folder, weights, rank=8):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in adapter_files(weights, rank).items():
        (folder / name).write_bytes(data)
    return {"name": folder.name, "base": "tiny", "from": str(folder)}


@pytest.fixture
def server(tmp_path, ports):
    model = {"name": "tiny", "from": str(write_model(tmp_path / "my $model", "first"))}
    return {"name": "chat-1", "engine": "vllm", "models": [model], "devices": [{"model": "4090"}], "port": ports}


def get(made, path, body=None, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    request = urllib.request.Request(made["url"] + path, body and json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)


def says(made, key=None, **request):
    return get(made, "/v1/completions", {"prompt": "Hello", **request}, key)["choices"][0]["text"]


def deploy(node, *servers, **options):
    return node.converge(*servers, **options)["instances"][0]


@both_engines
def test_the_spec_reaches_the_engine_as_its_own_flags(node, server, engine):
    template = "{{ it's }} $HOME\n%h"
    server.update(engine=engine, version=engine_stand_in.VERSIONS[engine], context=8192, parallel=4)
    server.update(args=["--chat-template", template], devices=[{"count": 2, "sharing": "shared", "memory": "50%"}])
    made = deploy(node, server)
    told = get(made, "/stand-in")
    assert (told["cards"], told["context"], told["parallel"], told["chat_template"]) == (2, 8192, 4, template)
    assert 0.39 < told["fraction"] < 0.5
    assert (made["backend"], made["version"], says(made)) == ("gpu", server["version"], "first")
    assert not node.converge(server)["changed"]


@both_engines
def test_the_key_guards_the_server_and_is_shown_nowhere(node, site, server, engine):
    server.update(engine=engine, api_key=KEY)
    result = node.converge(server)
    (made,) = result["instances"]
    assert says(made, KEY) == "first"
    with pytest.raises(urllib.error.HTTPError, match="401"):
        says(made)
    listed = node.servers(health=True, log_lines=100)
    assert (listed["chat-1"]["healthy"], listed["chat-1"]["backend"]) == (True, "gpu")
    assert KEY not in f"{result} {listed} {Path('/proc', str(made['pid']), 'cmdline').read_text()}"
    holding = [path for path in site.state.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    assert {path.stat().st_mode & 0o077 for path in holding} == {0}

    assert "the previous server is running" in node.refused({**server, "api_key": "other", "args": ["--no-such-flag"]})
    assert says(made, KEY) == "first"


@both_engines
def test_a_server_off_the_gpu_is_refused_unless_accepted(node, server, engine):
    server.update(engine=engine)
    assert "fell back to the CPU" in node.refused({**server, "env": {"STAND_IN_DEVICE": "cpu"}})
    server.update(args=["--cpu-offload-gb", "4"])
    assert "require_gpu: partial" in node.refused(server)
    assert deploy(node, {**server, "require_gpu": "partial"})["backend"] == "partial"


def test_an_embedding_model_is_verified_by_an_embedding(node, server):
    write_model(Path(server["models"][0]["from"]), "vector", embeds=True)
    assert deploy(node, server)["status"] == "running"


def test_an_overwritten_folder_leaves_a_rollback_its_weights(node, server):
    folder = Path(server["models"][0]["from"])
    made = deploy(node, server)
    write_model(folder, "first")
    assert not node.converge(server)["changed"]

    write_model(folder, "broken")
    for _ in range(2):
        assert "the weights cannot be loaded" in node.refused(server)
        assert says(made) == "first"

    write_model(folder, "second")
    assert "model tiny has changed" in node.converge(server)["summary"][0]
    assert says(made) == "second"
    assert len(node.converge(server, clean=True)["summary"]) == 2
    shutil.rmtree(folder)
    node.kill(node.servers()["chat-1"])
    assert says(deploy(node, server)) == "second"


def test_each_replica_follows_a_changed_folder_in_its_own_turn(node, server):
    other = {**server, "name": "chat-2"}
    node.converge(server, other)
    write_model(Path(server["models"][0]["from"]), "second")
    assert [says(deploy(node, replica)) for replica in (server, other)] == ["second", "second"]


@both_engines
def test_a_repository_is_fetched_once_with_its_token(node, server, model_host, engine):
    publish(model_host, "main", "from the hub", **{"pytorch_model.bin": b"again", "original/model.pth": b"again"})
    server.update(engine=engine, models=["org/tiny"])
    model_host.token = "hf_token"
    assert "HF_TOKEN" in node.refused(server)

    server.update(secret_env={"HF_TOKEN": "hf_token"})
    assert says(deploy(node, server)) == "from the hub"
    assert model_host.fetched() == ["config.json", "model.safetensors"]
    assert says(deploy(node, {**server, "context": 512})) == "from the hub"
    assert model_host.requests == []


def test_a_new_revision_comes_beside_the_old_and_clean_drops_the_spare(node, site, server, model_host):
    server.update(models=[publish(model_host, "v1", "one")])
    made = deploy(node, server)
    assert "Nothing was stopped" in node.refused({**server, "models": [{"name": "tiny", "from": "hf://org/tiny@v9"}]})
    assert node.servers()["chat-1"]["pid"] == made["pid"]
    assert "Rolled back" in node.refused({**server, "models": [publish(model_host, "v2", "broken")]})
    assert says(made) == "one"

    assert node.converge(server, clean=True)["summary"] == ["delete model other revisions of org/tiny"]
    assert sorted(path.read_text() for path in site.state.glob("models/*/*/blobs/*")) == ["one", "{}"]
    assert "delete model org/tiny" in node.converge({**server, "state": "absent", "purge": True})["summary"]
    assert list(site.state.glob("models/*/models--*")) == []


def test_models_dir_is_used_in_place_and_never_written(node, server, model_host, tmp_path):
    cache = tmp_path / "huggingface" / "hub"
    write_model(cache / "models--org--tiny" / "snapshots" / ("a" * 40), "cached")
    (cache / "models--org--tiny" / "refs").mkdir()
    (cache / "models--org--tiny" / "refs" / "main").write_text("a" * 40)
    folder = {"name": "own", "from": str(write_model(cache / "own", "in place"))}
    before = snapshot(cache)

    server.update(models=["org/tiny"], models_dir=str(cache))
    assert f"Set models_dir to {cache}" in node.refused({**server, "models_dir": str(cache.parent)})
    assert says(deploy(node, server)) == "cached"
    assert says(deploy(node, {**server, "models": [folder]})) == "in place"
    node.converge({**server, "state": "absent", "purge": True}, clean=True)
    assert (snapshot(cache), model_host.requests) == (before, [])


def test_a_folder_that_is_no_model_is_refused_in_check_mode(node, server, ggufs, tmp_path):
    (write_model(tmp_path / "half", "x") / "model.safetensors").rename(
        tmp_path / "half/model-00001-of-00002.safetensors"
    )
    for source, problem in ((ggufs[0], "is a file"), (tmp_path / "half", "lacks some"), ("/no/such", "does not exist")):
        assert problem in node.refused({**server, "models": [{"name": "tiny", "from": str(source)}]}, check=True)


def test_of_two_layouts_each_server_gets_the_one_that_it_loads(node, server, model_host):
    native = {"params.json": b"{ }", "consolidated.safetensors": b"native"}
    server.update(models=[publish(model_host, "main", "converted", **native)])
    first = deploy(node, server)
    assert says(first) == "native"
    assert model_host.fetched() == ["config.json", "consolidated.safetensors", "params.json"]

    publish(model_host, "main", "the branch has moved", **native)
    other = {**server, "name": "chat-2", "engine": "sglang"}
    assert says(deploy(node, other)) == "converted"
    assert model_host.fetched() == ["model.safetensors"]
    assert not node.converge(server, other)["changed"]


@both_engines
def test_adapters_are_served_beside_their_base(node, server, model_host, tmp_path, engine):
    on_hub = model_host.publish_branch("org/sql", "v1", {**adapter_files("select"), "checkpoint-1/optimizer.pt": b"-"})
    server["models"] += [{"name": "sql", "base": "tiny", "from": on_hub}, write_adapter(tmp_path / "poet", "rhyme")]
    made = deploy(node, {**server, "engine": engine})
    names = {"vllm": ["tiny", "sql", "poet"], "sglang": ["tiny", "tiny:sql", "tiny:poet"]}[engine]
    assert [says(made, model=name) for name in names] == ["first", "select", "rhyme"]
    assert node.ask("facts")["facts"]["instances"][0]["models"] == names
    assert model_host.fetched() == ["adapter_config.json", "adapter_model.safetensors"]
    assert not node.converge({**server, "engine": engine}, clean=True)["changed"]

    write_adapter(tmp_path / "poet", "mute")
    assert f"model {names[2]} gives neither a token" in node.refused({**server, "engine": engine})
    assert says(made, model=names[2]) == "rhyme"


def test_an_adapter_that_changes_or_is_lost_is_renewed_and_a_dropped_one_is_cleaned(node, site, server, model_host):
    on_hub = model_host.publish_branch("org/sql", "main", adapter_files("select"))
    base, folder = server["models"][0], site.folder / "poet"
    server.update(models=[base, {"name": "sql", "base": "tiny", "from": on_hub}, write_adapter(folder, "rhyme")])
    made = deploy(node, server)

    write_adapter(folder, "verse")
    (blob,) = (it for it in site.state.glob("models/*/*/blobs/*") if it.read_text() == "select")
    blob.unlink()
    summary = node.converge(server)["summary"][0]
    assert "model sql is missing" in summary
    assert "model poet has changed" in summary
    assert [says(made, model=name) for name in ("sql", "poet")] == ["select", "verse"]

    node.converge({**server, "models": [base]}, clean=True)
    assert (list(site.state.glob("models/**/adapter_*")), says(made)) == ([], "first")


def test_an_adapter_that_cannot_load_is_refused_before_anything_stops(node, server, tmp_path):
    made, base = deploy(node, server), server["models"][0]
    whole = {"name": "sql", "base": "tiny", "from": base["from"]}
    assert "has no adapter_config.json" in node.refused({**server, "models": [base, whole]}, check=True)
    server.update(models=[base, write_adapter(tmp_path / "wide", "wide", rank=24)])
    assert "Put --max-lora-rank=32 in args. Nothing was stopped" in node.refused(server)
    assert node.servers()["chat-1"]["pid"] == made["pid"]


def test_a_plan_takes_the_rank_that_args_allow_and_a_node_warns_of_a_later_release(node, server, tmp_path, ports):
    models = [*server["models"], write_adapter(tmp_path / "wide", "wide", rank=24)]
    sku = {"engine": "vllm", "models": models, "args": ["--max-lora-rank=32"], "env": {"STAND_IN_VERSION": "9.0.0"}}
    spec = {"name": "prod", "skus": {"s": sku}, "instances": {"chat": {"sku": "s", "port": ports}}}
    ((orders,),) = (it.values() for it in batches({"gpu1": node}, spec))
    result = node.ask("converge", plain(orders))
    assert says(result["instances"][0], model="wide") == "wide"
    assert [it for it in result["warnings"] if "chat-1: vllm 9.0.0 is newer than" in it]


def test_a_capped_server_starts_with_the_library_loaded_or_not_at_all(node, sku, tmp_path):
    """Real Ollama, with an empty library in the place of HAMi-core's."""
    library = tmp_path / "libvgpu.so"
    server = {**sku, "name": "chat-1", "hami_library": str(library)}
    capped = {**server, "devices": [{"sharing": "hami", "memory": "8GiB"}]}
    before = deploy(node, server)
    assert f"hami_library: {library} is not on this node" in node.refused(capped)
    assert node.servers()["chat-1"]["pid"] == before["pid"]

    subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-o", library], check=True)
    made = deploy(node, capped)
    assert node.answer(made)
    assert node.environment(made)["CUDA_DEVICE_MEMORY_LIMIT"] == "8192m"
    assert len(node.leftovers()) > 1
    assert all(str(library) in Path(f"/proc/{pid}/maps").read_text() for pid in node.leftovers())
    assert not node.converge(capped)["changed"]


@pytest.mark.long
def test_a_copied_adapter_of_sglang_answers_through_the_gateway_also_by_a_short_name(site, node, server, tmp_path):
    models = [*server["models"], {**write_adapter(tmp_path / "sql", "select"), "copy": True}]
    gateway = {"node": "gpu1", "port": free_port(), "routes": {"sql": {"to": "tiny:sql"}}}
    spec = {
        "name": "prod",
        "skus": {"s": {"engine": "sglang", "executable": str(tmp_path / "bin/sglang"), "models": models}},
        "instances": {"chat": {"sku": "s", "port": server["port"]}},
        "gateway": gateway,
    }
    front = {"url": f"http://127.0.0.1:{gateway['port']}"}
    try:
        site.deploy(spec)
        assert [says(front, model=it) for it in ("tiny", "tiny:sql", "sql")] == ["first", "select", "select"]
        assert not site.deploy(spec).changed()
        write_adapter(tmp_path / "sql", "insert")
        site.deploy(spec)
        assert says(front, model="sql") == "insert"
    finally:
        node.ask("gateway", {"owner": "prod", "state": "absent"})
