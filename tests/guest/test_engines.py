"""llama.cpp, a custom engine and a group's member under Docker and systemd."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.contract import check_contract
from tests.lab import engine_stand_in
from tests.lab.guest_gear import BUSYBOX_IMAGE, set_nvidia_hook
from tests.lab.guest_node import HOME, MODEL
from tests.lab.programs import installed_llama_server

pytestmark = pytest.mark.long
LLAMA, IMAGE = "/opt/llama", "lab/llama.cpp:server"
RUNTIMES = pytest.mark.parametrize("runtime", ["systemd", "docker"])
VERBS, PORT, MEETING = "/dev/infiniband/uverbs0", 11500, 29500
# It listens where its members would meet, as the real one does.
LEADER = f'#!/bin/sh\npython3 -m http.server {MEETING} &\nexec python3 /opt/group/real/vllm "$@"\n'


@pytest.fixture(scope="module")
def llama(guest, tmp_path_factory):
    """Its program, and an image in the layout of the official ones."""
    program, folder = installed_llama_server(), tmp_path_factory.mktemp("llama")
    needed = re.findall(
        r"=> (\S+)", subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    )
    for source in (program, *(Path(it) for it in needed if it.startswith(str(program.parent)))):
        (folder / source.parent.name).mkdir(exist_ok=True)
        shutil.copy(source, folder / source.parent.name)
    guest.put(folder, LLAMA)
    guest.run(
        f"chmod -R a+rX {LLAMA}; mkdir /srv/root; cd /srv/root; c=$(docker create {BUSYBOX_IMAGE}); "
        f"docker export $c | tar x; docker rm $c; cp -a {LLAMA}/bin app; cp -a {LLAMA}/lib/. usr/lib; "
        "ldd app/llama-server | grep -o '\\s/lib[^ ]*' | xargs cp -L --parents -t usr; "
        f"tar c . | docker import -c 'ENTRYPOINT [\"/app/llama-server\"]' - {IMAGE}; rm -r /srv/root"
    )
    yield {"executable": f"{LLAMA}/bin/llama-server", "image": IMAGE}
    guest.run(f"rm -r {LLAMA}; docker rmi {IMAGE}")


@RUNTIMES
def test_llamacpp_keeps_the_contract(guest, node, sku, llama, runtime):
    set_nvidia_hook(guest, runtime == "docker")
    node.settings["runtime"] = runtime
    check_contract(node, {**sku, **llama, "engine": "llamacpp", "version": None})


def test_a_custom_engine_runs_from_an_image_alone(node, llama):
    node.settings["runtime"] = "docker"
    env = {"LLAMA_ARG_HOST": "{host}", "LLAMA_ARG_MODEL": "{model}/tiny.gguf"}
    server = {"name": "chat-1", "engine": "custom", "image": IMAGE, "container_port": 8080, "env": env}
    server["models"] = [{"name": "tiny", "from": MODEL}]
    assert node.answer(node.converge(server)["instances"][0])
    assert not node.converge(server)["changed"]


@pytest.fixture
def leader(guest, tmp_path):
    for name, text in (("vllm", LEADER), ("real/vllm", Path(engine_stand_in.__file__).read_text())):
        (tmp_path / "group" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "group" / name).write_text(text)
    guest.put(tmp_path / "group", "/opt/group")
    guest.run(
        f"chmod -R a+rx /opt/group; mkdir -p {HOME}/model /dev/infiniband; mknod -m 666 {VERBS} c 1 3; "
        f"cd {HOME}/model; echo {{}} >config.json; echo good >model.safetensors"
    )
    yield {
        "name": "chat-1",
        "engine": "vllm",
        "nodes": 2,
        "bind": "0.0.0.0",
        "executable": "/opt/group/vllm",
        "image": BUSYBOX_IMAGE,
        "models": [{"name": "tiny", "from": f"{HOME}/model"}],
        "host_paths": [{"path": path, "read_only": True} for path in ("/usr", "/opt/group")],
        "env": {"PATH": "/opt/group:/usr/bin"},
    }
    guest.run("rm -r /opt/group /dev/infiniband")


@RUNTIMES
def test_a_member_gets_the_fabric_and_only_its_own_port_is_open_to_others(guest, node, leader, runtime):
    node.settings["runtime"] = runtime
    facts = node.ask("facts")["facts"]
    own, staging = facts["interfaces"][0], {"name": "chat-1", "leader": "gpu1", "term": 1}
    member = {"rank": 0, "nodes": ["gpu1", "gpu2"], "addresses": [own["address"], "192.0.2.9"], "port": MEETING}
    member.update(interface=own["name"], rdma=facts["rdma"])
    allocations = {"chat-1": {"node": "gpu1", "port": PORT, "member": member}}
    for phase in ("prepare", "start", "watch", "commit"):
        node.converge(leader, allocations=allocations, stage={"phase": phase, "staging": staging, "wait_s": 300})
    made = node.servers()["chat-1"]
    assert (made["status"], made["drift"]) == ("running", [])
    assert not node.converge(leader, allocations=allocations)["changed"]
    assert node.environment(made)["GLOO_SOCKET_IFNAME"] == own["name"]
    shown = "docker inspect gpufleet-prod-chat-1" if runtime == "docker" else "systemctl cat gpufleet-prod-chat-1"
    assert VERBS in guest.run(shown).stdout

    def stranger_reaches(page):
        url = f"http://{own['address']}:{page}"
        knock = f"docker run --rm {BUSYBOX_IMAGE} sh -c 'timeout 8 wget -qO- {url}; exit $?'"
        return guest.run(knock, check=False).returncode == 0

    guest.run(f"curl -sSf --retry 30 --retry-connrefused {own['address']}:{MEETING}")
    assert (stranger_reaches(f"{PORT}/health"), stranger_reaches(f"{MEETING}/")) == (True, False)
    node.converge({"name": "chat-1", "state": "absent"})
    assert node.leftovers() == []
    assert "gpufleet" not in guest.run("nft list tables").stdout
