"""The node's HTTP client, against hosts on loopback."""

import json
import subprocess
import sys

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._node import entry, progress
from ansible_collections.gpufleet.llm.plugins.module_utils._node.host import http_client, proxies
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.huggingface import Repository
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.remote_headers import in_registry
from ansible_collections.gpufleet.llm.plugins.module_utils._node.setup import download
from tests.lab.model_hosts import ModelHost

FILES = {"a": b"0123456789", "b": b"abcdefghijklmnopqrst"}
PATH_OF_B = "/lab/m/resolve/main/b"


@pytest.fixture
def hosts(monkeypatch):
    """Two with the same model. Either also serves as a proxy."""
    for name in proxies.network_environment():
        monkeypatch.delenv(name)
    both = ModelHost(), ModelHost()
    for host in both:
        host.publish_on_hub("lab/m", "main", FILES)
        host.pages["/v2/lab/m/manifests/latest"] = b"{}"
    yield both
    for host in both:
        host.close()


def fetched(host, folder, **env):
    repository = Repository("hf://lab/m", {"HF_ENDPOINT": f"http://{host.address}", **env})
    repository.download({folder / file.path: file for file in repository.files()})
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("fault", ["stall_once", "cut_once", "short_once"])
def test_a_download_goes_on_after_a_stall_or_a_break_and_counts_all_files(hosts, tmp_path, monkeypatch, fault):
    told = []
    monkeypatch.setattr(http_client, "SILENCE_S", 0.5)
    monkeypatch.setattr(progress, "advance", lambda *it: told.append(it))
    getattr(hosts[0], fault).add(PATH_OF_B)
    assert fetched(hosts[0], tmp_path) == FILES
    assert list(dict.fromkeys(told)) == [(10, 30), (20, 30), (30, 30)]
    assert told.count((20, 30)) == 1, "it does not start again"


def test_setup_s_archives_are_resumed_too_and_may_be_files(hosts, tmp_path):
    hosts[0].cut_once.add(PATH_OF_B)
    digest = download.save(f"http://{hosts[0].address}{PATH_OF_B}", tmp_path / "an archive", 4)
    assert download.fetch((tmp_path / "an archive").as_uri()) == FILES["b"]
    assert download.save(str(tmp_path / "an archive"), tmp_path / "copy", 4) == digest


def test_a_damaged_leftover_is_fetched_anew(hosts, tmp_path):
    (tmp_path / "b").write_bytes(b"wrong")
    assert fetched(hosts[0], tmp_path) == FILES


def test_a_token_does_not_follow_a_redirect_to_another_host(hosts, tmp_path):
    hub, storage = hosts
    hub.token, hub.moved[PATH_OF_B] = "hf_lab", f"http://{storage.address}{PATH_OF_B}"
    assert fetched(hub, tmp_path, HF_TOKEN="hf_lab") == FILES
    assert storage.requests == [(PATH_OF_B, None)]


def test_a_redirect_may_have_bytes_that_are_not_ascii(hosts, tmp_path):
    hosts[0].moved[PATH_OF_B] = f"http://{hosts[1].address}{PATH_OF_B}?name={'é'.encode().decode('latin-1')}"
    assert fetched(hosts[0], tmp_path) == FILES


def test_a_redirect_to_what_is_not_http_or_without_end_is_an_error(hosts, tmp_path):
    for onward, said in (("file:///dev/null", "no http or https URL"), (PATH_OF_B, "without end")):
        hosts[0].moved[PATH_OF_B] = onward
        with pytest.raises(GpufleetError, match=said):
            fetched(hosts[0], tmp_path)


@pytest.mark.parametrize(
    ("node", "spec", "proxied"),
    [
        ({}, {"HTTP_PROXY": "{}"}, True),
        ({}, {"http_proxy": "{}"}, True),
        ({}, {"HTTP_PROXY": "{}", "NO_PROXY": "other.example, 127.0.0.1"}, False),
        ({"HTTP_PROXY": "{}"}, {"no_proxy": "*"}, False),
        ({"http_proxy": "{}", "no_proxy": "other.example"}, {"NO_PROXY": "127.0.0.1"}, False),
        ({"no_proxy": "127.0.0.1"}, {"HTTP_PROXY": "{}", "NO_PROXY": ""}, True),
        ({"http_proxy": "{}"}, {"HTTP_PROXY": ""}, False),
    ],
)
def test_the_spec_s_proxy_variables_replace_the_node_s_in_any_spelling(
    hosts, tmp_path, monkeypatch, node, spec, proxied
):
    host, proxy = hosts
    for name, value in node.items():
        monkeypatch.setenv(name, value.format(proxy.address))
    env = {name: value.format(f"http://{proxy.address}") for name, value in spec.items()}
    assert fetched(host, tmp_path, **env) == FILES
    assert in_registry(f"{host.address}/lab/m", env, insecure=True)[0] == {}
    assert (bool(proxy.requests), bool(host.requests)) == (proxied, not proxied)
    # What a temporary server that pulls would inherit.
    assert not {name.upper() for name in proxies.network_environment(env)} & {name.upper() for name in env}


def test_a_download_s_size_is_of_the_files_that_its_engine_would_fetch(hosts, tmp_path):
    host = hosts[0]
    files = {"config.json": b"{}", "model.safetensors": b"w" * 100, "README.md": b"r" * 1000, "q4.gguf": b"g" * 40}
    host.publish_on_hub("lab/both", "main", files)
    host.pages["/v2/lab/m/manifests/latest"] = json.dumps({"layers": [{"size": 7}, {"size": 30}]}).encode()

    def sizes(engine, **model):
        sku = {"engine": engine, "models": [model], "env": {"HF_ENDPOINT": f"http://{host.address}"}}
        answer = entry.handle({"op": "sizes", "settings": {"state_dir": str(tmp_path)}, "args": {"skus": [sku]}})
        return list(answer["sizes"].values())

    assert sizes("ollama", name=f"{host.address}/lab/m", insecure=True) == [37]
    assert sizes("ollama", name="m", **{"from": "hf://lab/both"}) == [102]
    assert sizes("ollama", name="m", **{"from": "hf://lab/both/q4.gguf"}) == [40]
    assert sizes("vllm", name="lab/both") == sizes("sglang", name="lab/both") == [1102]
    assert sizes("vllm", name="lab/unknown") == []


def test_a_server_on_the_node_is_never_reached_through_a_proxy(hosts, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{hosts[1].address}")
    assert http_client.Client(f"http://{hosts[0].address}").call("/v2/lab/m/manifests/latest") == {}
    assert hosts[1].requests == []


def test_the_entry_loads_no_http_or_tls_code_until_something_is_asked():
    code = f"import sys, {entry.__name__}; print({{'ssl', 'urllib.request', 'http.client'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
