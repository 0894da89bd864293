"""The provider under the real Pulumi engine."""

import json
import shutil
import sys

from tests.lab.node import LocalNode
from tests.lab.site import answer, environment_of, processes_under, snapshot

SECRET = "correct-horse-battery"


def program(site, sku, where=None, resource="chat", **instance):
    site.program(
        f"node = gpufleet.Node('gpu1', **{ ({**(where or {'local': True}), **site.settings})!r})\n"
        f"sku = gpufleet.Sku('small', **{sku!r})\n"
        f"chat = gpufleet.Instance({resource!r}, node=node, sku=sku, **{instance!r})\n"
        "for name in ('url', 'cards', 'status', 'tunnel'):\n"
        "    pulumi.export(name, getattr(chat, name))\n"
    )


def over_ssh(ssh_config):
    return {"host": "labnode", "ssh_options": ["-F", str(ssh_config)], "python": sys.executable}


def test_a_stack_through_its_life_over_ssh(site, node, sku, ssh_config):
    sku = {**sku, "secret_env": {"HF_TOKEN": SECRET}, "devices": [{"id": "GPU-a"}, {"id": "GPU-b"}]}
    program(site, sku, over_ssh(ssh_config))
    shown = site.pulumi("preview", "--diff").out
    assert not site.state.exists()
    shown += site.pulumi("up").out
    outputs, before = site.outputs(), node.servers()["chat-1"]
    assert (outputs["cards"], before["owner"]) == (["GPU-a", "GPU-b"], "lab.dev")
    assert outputs["tunnel"].startswith(f"ssh -N -L {before['port']}:127.0.0.1:{before['port']} ")
    assert answer(outputs["url"])
    site.pulumi("refresh", "--expect-no-changes")
    site.pulumi("up", "--expect-no-changes")

    untouched = snapshot(site.state)
    program(site, {**sku, "devices": [{"id": "GPU-a"}, {"id": "GPU-c"}]}, over_ssh(ssh_config))
    preview = site.pulumi("preview", "--diff").out
    assert preview.count('"GPU-b" => "GPU-c"') >= 2
    assert "2 to update" in preview
    assert (snapshot(site.state), node.servers()["chat-1"]["pid"]) == (untouched, before["pid"])
    assert "2 updated" in site.pulumi("up").out
    env = environment_of(node.servers()["chat-1"]["pid"])
    assert (env["CUDA_VISIBLE_DEVICES"], env["HF_TOKEN"]) == ("GPU-a,GPU-c", SECRET)

    node.kill(node.servers()["chat-1"])
    refreshed = site.pulumi("refresh", "--diff").out
    assert "1 updated" in refreshed
    assert '"status": "dead"' in site.pulumi("stack", "export").out
    assert "1 updated" in site.pulumi("up").out
    assert answer(outputs["url"])
    assert SECRET not in shown + preview + refreshed + site.pulumi("stack", "export").out

    site.pulumi("destroy")
    assert processes_under(site.folder) == []
    assert list(site.state.glob("models/ollama/manifests/*/*/tiny/latest"))


def test_failures_are_plain_messages_and_leave_the_server_running(site, node, sku):
    program(site, sku, replicas=4)
    assert "chat-4" in site.pulumi("up", ok=False).out
    assert processes_under(site.folder) == []
    program(site, sku)
    site.pulumi("up")
    before = node.servers()["chat-1"]
    program(site, {**sku, "modles": []})
    assert 'Did you mean "models"?' in site.pulumi("preview", ok=False).out
    program(site, sku, devices=[{"model": "A100"}])
    assert "1 has no A100" in site.pulumi("up", ok=False).out
    program(site, {**sku, "models": [{"name": "tiny", "from_": "/nowhere.gguf"}]})
    assert "/nowhere.gguf does not exist" in site.pulumi("up", ok=False).out
    assert node.servers()["chat-1"]["pid"] == before["pid"]

    program(site, {**sku, "require_gpu": True})
    assert "fell back to the CPU" in site.pulumi("up", ok=False).out
    assert answer(before["url"])
    program(site, sku)
    site.pulumi("up")
    site.pulumi("up", "--refresh", "--expect-no-changes")

    program(site, sku, replicas=4)
    site.pulumi("up", ok=False)
    site.pulumi("destroy")
    assert processes_under(site.folder) == []


def test_renaming_only_the_resource_never_stops_the_server(site, node, sku, ggufs):
    shutil.copy(ggufs[0], site.folder / "here.gguf")
    sku = {**sku, "models": [{"name": "tiny", "from": "here.gguf", "copy": True}]}
    program(site, sku, replicas=2)
    site.pulumi("up")
    before = node.servers()
    program(site, sku, resource="renamed", name="chat", replicas=2)
    site.pulumi("up")
    assert [it["pid"] for it in node.servers().values()] == [it["pid"] for it in before.values()]

    said = answer(before["chat-1"]["url"])
    shutil.copy(ggufs[1], site.folder / "here.gguf")
    program(site, sku, resource="renamed", name="chat", purge=True)
    site.pulumi("up")
    assert list(node.servers()) == ["chat-1"]
    assert answer(before["chat-1"]["url"]) != said
    site.pulumi("destroy")
    assert not [*site.state.glob("models/ollama/blobs/*"), *site.state.glob("uploads/*")]


def test_a_node_that_cannot_be_reached_is_never_read_as_deleted(site, sku, ssh_config):
    config = site.folder / "ssh_config"
    config.write_text("ControlPath none\n" + ssh_config.read_text())
    program(site, sku, {**over_ssh(config), "ssh_options": ["-F", str(config), "-o", "ControlPath=none"]})
    site.pulumi("up")
    config.write_text("ProxyCommand false\n" + ssh_config.read_text())
    assert "gpu1 cannot be reached over SSH" in site.pulumi("refresh", ok=False).out
    assert site.outputs()["status"] == "running"
    assert len(json.loads(site.pulumi("stack", "export").out)["deployment"]["resources"]) == 5


def test_the_same_spec_gives_the_same_node_through_both_front_ends(site, sku):
    sku = {
        **sku,
        "context": 2048,
        "cpus": 0.5,
        "memory": "1 GB",
        "env": {"A": 1, "B": True, "C": 0.5},
        "secret_env": {"T": SECRET},
    }
    instance = {"replicas": 2, "env": {"D": "x"}, "devices": [{"sharing": "shared", "memory": "25%"}]}
    spec = {"name": "prod", "skus": {"small": sku}, "instances": {"chat": {"sku": "small", **instance}}}

    def seen():
        servers = LocalNode(site).servers(health=True)
        for server in servers.values():
            env = environment_of(server.pop("pid"))
            server.update(env={**env, "GPUFLEET_GENERATION": None}, token=None, diagnosis=None)
        return servers

    site.deploy(spec)
    through_ansible = seen()
    site.deploy({**spec, "instances": {}, "prune": True})
    shutil.rmtree(site.state)
    program(site, sku, owner="prod", **instance)
    site.pulumi("up")
    assert seen() == through_ansible
    assert list(through_ansible) == ["chat-1", "chat-2"]
    assert not site.deploy(spec).changed()
