"""The socket client and the SDK's errors, against a stand-in engine that gives set answers."""

import base64
import json
import socketserver
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._node import progress
from ansible_collections.gpufleet.llm.plugins.module_utils._node.host.docker_sdk import Sdk, _follow
from ansible_collections.gpufleet.llm.plugins.module_utils._node.host.docker_socket import EngineSocket
from ansible_collections.gpufleet.llm.plugins.module_utils._node.runtimes import docker, docker_images
from ansible_collections.gpufleet.llm.plugins.module_utils._node.runtimes.docker_node import read_daemon
from ansible_collections.gpufleet.llm.plugins.module_utils._node.state import State
from ansible_collections.gpufleet.llm.plugins.module_utils._render.container import Daemon
from tests.unit.engines.revisions import revision_of


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def setup(self):
        super().setup()
        self.server.connections += 1

    def do_GET(self):
        self.server.asked.append(unquote(self.path))
        self.server.headers = self.headers
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        page = self.server.pages.get(unquote(self.path).partition("?")[0].removeprefix("/v1.44"))
        body = page if isinstance(page, bytes) else json.dumps(page or {"message": "no such thing"}).encode()
        self.send_response(404 if page is None else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = self.server.hangs_up

    do_POST = do_DELETE = do_GET  # noqa: N815


@pytest.fixture
def engine(monkeypatch):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, socketserver.ThreadingUnixStreamServer(f"{folder}/s", Handler) as it:
        it.daemon_threads, it.hangs_up, it.asked, it.connections = True, False, [], 0
        it.pages = {"/_ping": b"OK", "/version": {"ApiVersion": "1.44"}}
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/s")
        monkeypatch.setenv("DOCKER_CONFIG", folder)
        threading.Thread(target=it.serve_forever, args=(0.01,), daemon=True).start()
        yield it
        it.shutdown()


def runtime(tmp_path):
    return docker.DockerRuntime(State(tmp_path), None)


@pytest.mark.parametrize(("host", "why"), [("unix://{}/none", "does not answer"), ("tcp://127.0.0.1:1", "Unset it")])
def test_an_engine_out_of_reach_is_a_reason_and_no_error(monkeypatch, tmp_path, host, why):
    monkeypatch.setenv("DOCKER_HOST", host.format(tmp_path))
    assert why in runtime(tmp_path).unusable()


def test_a_dropped_connection_is_opened_again(engine):
    engine.hangs_up = True
    client = EngineSocket()
    assert [client.get("/version")["ApiVersion"] for _ in range(3)] == ["1.44"] * 3


def test_reading_never_loads_the_sdk(engine, tmp_path):
    engine.pages["/containers/json"] = b"[]"
    request = {"op": "list", "settings": {"state_dir": str(tmp_path)}}
    core = docker.__name__.rpartition(".runtimes.")[0]
    code = f"import sys; from {core}.entry import handle; print(handle({request})['errors'], 'docker' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[] False\n"
    assert any(path.startswith("/containers/json") for path in engine.asked)


def test_a_container_of_another_state_folder_is_not_kept(engine, tmp_path):
    def listed(generation, folder):
        labels = {"gpufleet.generation": generation, "gpufleet.state-dir": folder, "gpufleet.stamp": "{}"}
        return {"Labels": labels, "Config": None}  # as Podman has it

    engine.pages["/containers/json"] = [listed("mine", str(tmp_path)), listed("other", "/elsewhere")]
    assert list(runtime(tmp_path).kept()) == ["mine"]


def test_a_removed_container_is_drift(engine, tmp_path):
    (seen,) = runtime(tmp_path).observe([revision_of()]).values()
    assert (seen.running, seen.drift) == (False, ("its container is gone",))


def test_a_log_is_read_with_or_without_frames_from_the_end_of_the_run_before(engine):
    container = {"Id": "c", "State": {"Running": True, "FinishedAt": "1970-01-01T01:01:40.5+01:00"}}
    engine.pages["/containers/c/logs"] = b"\1\0\0\0\0\0\0\4one\n\2\0\0\0\0\0\0\4two\n"
    assert EngineSocket().log_ends(container) == "one\ntwo\n"
    assert engine.asked[-1].endswith("since=100.500000000")
    engine.pages["/containers/c/logs"] = b"one\r\ntwo\r\n"
    assert EngineSocket().last_lines(container, 1) == "two"


def test_cdi_names_come_from_the_engine_or_from_its_folders(engine, tmp_path):
    (tmp_path / "nvidia.yaml").write_text('kind: nvidia.com/gpu\ndevices:\n  - name: "0"\n  - name: GPU-a\n')
    (tmp_path / "other.json").write_text('{"kind": "acme.org/gpu", "devices": [{"name": "GPU-b"}]}')
    engine.pages["/info"] = {"CDISpecDirs": [str(tmp_path)], "SecurityOptions": ["name=rootless"]}
    daemon = read_daemon(EngineSocket())
    assert (daemon.cdi_names, daemon.has_host_network) == ({"nvidia.com/gpu=GPU-a"}, False)
    engine.pages["/info"]["DiscoveredDevices"] = [{"Source": "cdi", "ID": "nvidia.com/gpu=GPU-c"}]
    assert read_daemon(EngineSocket()).cdi_names == {"nvidia.com/gpu=GPU-c"}


@pytest.mark.parametrize(
    ("info", "spec", "problem"),
    [
        ({"SecurityOptions": ["name=rootless"]}, {"network": "host"}, "rootless Docker cannot"),
        ({"MemoryLimit": False}, {"memory": "1G"}, "no cgroup controller"),
        ({"ID": "x"}, {"network": "inner"}, "publishes no ports"),
        ({"ID": "x"}, {"name": "taken"}, "taken by another container"),
        ({"ID": "x"}, {"replaces": "fleeting"}, "started with --rm"),
        ({"ID": "x"}, {"image_archive": "/no/such.tar"}, "is not a file"),
        ({"ID": "x"}, {"registries": {"docker.io": {"auth": "s3cret"}}}, "base64 of user:password"),
    ],
)
def test_what_the_engine_cannot_do_is_refused_by_the_check(engine, tmp_path, info, spec, problem):
    other = {"Name": "/fleeting", "Config": {}, "HostConfig": {"AutoRemove": True}}
    engine.pages.update({"/containers/gpufleet-prod-taken/json": other, "/containers/fleeting/json": other})
    engine.pages.update({"/info": info, "/networks": [{"Name": "inner", "Internal": True}]})
    with pytest.raises(GpufleetError, match=problem):
        runtime(tmp_path).check(revision_of(**spec))


def test_credentials_go_only_to_their_own_registry():
    auth = base64.b64encode(b"ada:pass:word").decode()
    server = revision_of(registries={"https://index.docker.io/v1/": {"auth": auth}}).spec
    assert docker_images.credentials_for(server, "org/image:1") == {"username": "ada", "password": "pass:word"}
    assert docker_images.credentials_for(server, "localhost:5000/org/image") is None


def test_a_pull_that_fails_midway_gives_the_way_out(engine):
    engine.pages["/images/create"] = {"error": "no matching manifest for linux/amd64 in the manifest list entries"}
    with pytest.raises(GpufleetError, match="not built for this node's platform"):
        docker_images.provide_image(
            EngineSocket(), Sdk(engine.server_address), Daemon(), revision_of().spec, "org/image"
        )


def test_the_sdks_errors_become_messages_and_removing_what_is_gone_succeeds(engine, tmp_path):
    Sdk(engine.server_address).remove("gone")
    with pytest.raises(GpufleetError, match="Docker cannot start the container: no such thing"):
        Sdk(engine.server_address).start("gone")
    with pytest.raises(GpufleetError, match="Docker cannot start the container"):
        Sdk(str(tmp_path / "none")).start("gone")


def test_a_reading_lists_once_on_one_connection_and_no_listing_outlives_it_or_a_change(engine, tmp_path):
    def listings():
        return sum(path.startswith("/containers/json") for path in engine.asked)

    engine.pages["/containers/json"] = [{"Id": it, "State": it, "Labels": None} for it in ("paused", "exited")]
    reader = runtime(tmp_path)
    reader.kept(), reader.foreign([])
    assert (listings(), engine.connections, engine.asked[2:]) == (1, 1, ["/containers/paused/json"])
    reader.foreign([]), reader.kept(), reader.kept()
    assert listings() == 4
    reader.stop(revision_of())
    before = listings()
    reader.foreign([])
    assert listings() == before + 1


@pytest.fixture(params=["with the SDK", "without"])
def doctors_sdk(request, engine, monkeypatch):
    if request.param == "without":
        monkeypatch.setitem(sys.modules, "docker", None)
    return Sdk(engine.server_address, optional=True)


@pytest.mark.parametrize("kept_by", ["the file", "a helper"])
def test_the_doctor_pulls_with_what_docker_login_has_stored(engine, doctors_sdk, monkeypatch, kept_by):
    folder = Path(engine.server_address).parent
    config = {"auths": {"lab.example:5000": {"auth": base64.b64encode(b"ada:pw").decode()}}}
    if kept_by == "a helper":
        config = {"credHelpers": {"lab.example:5000": "lab"}}
        account = json.dumps({"Username": "ada", "Secret": "pw"})
        (folder / "docker-credential-lab").write_text(
            f"#!/bin/sh\nread -r it; [ $it = lab.example:5000 ] && echo '{account}'"
        )
        (folder / "docker-credential-lab").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder))
    (folder / "config.json").write_text(json.dumps(config))
    engine.pages["/images/create"] = {"status": "done"}

    def sent_with(image):
        doctors_sdk.pull(image)
        assert "latest" in engine.asked[-1]
        account = json.loads(base64.urlsafe_b64decode(engine.headers.get("X-Registry-Auth", "e30=")))
        return {name.lower(): it for name, it in account.items()}.get("password")

    assert (sent_with("lab.example:5000/ollama"), sent_with("other.example/ollama")) == ("pw", None)


def test_a_repair_makes_the_same_requests_with_the_sdk_or_without(engine, doctors_sdk):
    container = {"Id": "c", "State": {}, "Config": {"StopTimeout": 7}}
    engine.pages.update({f"/containers/c/{verb}": {"Id": "c"} for verb in ("stop", "restart", "rename", "update")})
    doctors_sdk.set_policy("c", "on-failure:3")
    doctors_sdk.stop(container)
    doctors_sdk.restart(container)
    doctors_sdk.rename("c", "d")
    doctors_sdk.remove("gone", volumes=False)
    verbs = [path.rpartition("/")[2] for path in engine.asked[-5:]]
    assert verbs[:4] == ["update", "stop?t=7", "restart?t=7", "rename?name=d"]
    assert verbs[4].startswith(("gone?v=0", "gone?v=False"))
    assert engine.headers["User-Agent"].startswith("gpufleet" if sys.modules["docker"] is None else "docker-sdk")
    with pytest.raises(GpufleetError, match="Docker cannot start the container: no such thing"):
        doctors_sdk.start("gone")


def test_a_pull_tells_the_bytes_of_all_its_layers(monkeypatch):
    def event(layer, status, *numbers):
        return {"id": layer, "status": status, "progressDetail": dict(zip(("current", "total"), numbers))}

    told = []
    monkeypatch.setattr(progress, "advance", lambda *it: told.append(it))
    downloads = [event("a", "Downloading", 1, 10), event("b", "Downloading", 2, 20), event("a", "Download complete")]
    _follow([*downloads, event("a", "Extracting", 3, 10), event("c", "Already exists")])
    assert told == [(1, 10), (3, 30), (12, 30)]
