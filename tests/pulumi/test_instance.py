"""Node, Sku and Instance under the real Pulumi engine. Each run costs seconds, so the steps are chained."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.lab.node import LocalNode, eventually
from tests.lab.ports import free_range
from tests.lab.site import BIN, CARDS, answer, environment_of, processes_under, snapshot
from tests.pulumi.stacks import SECRET, command_lines, cuttable, over_ssh, state_of, use_example


def program(site, sku, where=None, resource="chat", options="None", **instance):
    site.program(
        f"node = gpufleet.Node('gpu1', **{(where or {'local': True, **site.settings})!r})\n"
        f"sku = gpufleet.Sku('small', **{sku!r})\n"
        f"chat = gpufleet.Instance({resource!r}, {options}, node=node, sku=sku, **{instance!r})\n"
        "for name in ('url', 'cards', 'status', 'tunnel'):\n"
        "    pulumi.export(name, getattr(chat, name))\n"
        "pulumi.export('inventory', node.inventory)\n"
    )


def pids(node):
    return {name: server["pid"] for name, server in node.servers().items()}


def test_a_stack_through_its_life_over_ssh(site, node, sku, ssh_config, ports):
    sku = {**sku, "secret_env": {"HF_TOKEN": SECRET}, "devices": [{"id": "GPU-a"}, {"id": "GPU-b"}]}
    where = over_ssh(site, ssh_config, labels={"note": "{{ 1 + 1 }}"})
    program(site, sku, where, port=ports)
    shown = site.pulumi("preview", "--diff").out
    assert not site.state.exists()
    with command_lines() as argvs:
        shown += site.pulumi("up").out
    outputs, before = site.outputs(), node.servers()["chat-1"]
    assert (outputs["cards"], before["owner"]) == (["GPU-a", "GPU-b"], "lab.dev")
    assert outputs["tunnel"].startswith(f"ssh -N -L {before['port']}:127.0.0.1:{before['port']} ")
    assert answer(outputs["url"])
    assert "Resources:\n    4 unchanged" in site.pulumi("up", "--refresh", "--expect-no-changes").out
    (site.folder / "hosts.json").write_text(json.dumps(outputs["inventory"]))
    facts = site.run("ansible", "-i", "hosts.json", "gpu1", "-m", "gpufleet.llm.gpu_facts").out
    assert '"name": "chat-1"' in facts
    assert '"note": "{{ 1 + 1 }}"' in facts

    untouched, sku["devices"][1] = snapshot(site.state), {"id": "GPU-c"}
    program(site, sku, where, port=ports)
    preview = site.pulumi("preview", "--diff").out
    assert preview.count('"GPU-b" => "GPU-c"') >= 2
    assert "2 to update" in preview
    assert (snapshot(site.state), pids(node)) == (untouched, {"chat-1": before["pid"]})
    assert "2 updated" in site.pulumi("up").out
    env = environment_of(pids(node)["chat-1"])
    assert (env["CUDA_VISIBLE_DEVICES"], env["HF_TOKEN"]) == ("GPU-a,GPU-c", SECRET)
    site.pulumi("refresh", "--expect-no-changes")

    node.kill(node.servers()["chat-1"])
    shown += site.pulumi("refresh", "--diff").out
    assert state_of(site)["chat"]["status"] == "dead"
    assert "1 updated" in site.pulumi("up").out
    assert answer(outputs["url"])
    assert any("ssh\0-T" in argv for argv in argvs)
    assert SECRET not in shown + preview + site.pulumi("stack", "export").out + "".join(argvs)

    # The node has no room for a second server, so the old one must stop first.
    program(site, sku, where, "talk", "pulumi.ResourceOptions(aliases=[pulumi.Alias(name='chat')])", port=ports)
    assert "1 updated" in site.pulumi("up").out
    assert list(node.servers()) == ["talk-1"]

    program(site, sku, over_ssh(site, ssh_config, "gpu2"), "talk", port=ports)
    assert "1 replaced" in site.pulumi("up").out
    assert (node.servers(), answer(site.outputs()["url"]) != "") == ({}, True)
    site.pulumi("destroy")
    assert processes_under(site.folder) == []
    assert list(site.state.glob("models/ollama/manifests/*/*/tiny/latest"))


def test_failures_are_plain_messages_and_leave_the_server_running(site, node, sku, ggufs, ports):
    shutil.copy(ggufs[0], site.folder / "here.gguf")
    sku = {**sku, "models": [{"name": "tiny", "from_": "here.gguf", "copy": True}]}
    site.program(
        f"node = gpufleet.Node('gpu1', local=True, **{site.settings!r})\n"
        "gpufleet.Instance('chat', node=node, sku={'devices': [{'model': 'A100'}]})"
    )
    refused = site.pulumi("preview", ok=False).out
    assert "sku.devices" in refused
    assert "no A100" in refused
    program(site, sku, replicas=2, port=ports)
    site.pulumi("up")
    before = pids(node)

    program(site, sku, resource="renamed", name="chat", replicas=2, port=ports)
    site.pulumi("up")
    assert pids(node) == before, "renaming only the resource never stops a server"

    url = node.servers()["chat-1"]["url"]
    said = answer(url)
    program(site, {**sku, "require_gpu": True}, resource="renamed", name="chat", replicas=2, port=ports)
    assert "fell back to the CPU" in site.pulumi("up", ok=False).out
    assert answer(url) == said

    shutil.copy(ggufs[1], site.folder / "here.gguf")
    program(site, sku, resource="renamed", name="chat", purge=True, port=ports)
    assert "plan: remove chat-2 on gpu1" in site.pulumi("up").out
    assert list(node.servers()) == ["chat-1"]
    assert answer(url) != said
    site.pulumi("destroy")
    assert not [*site.state.glob("models/ollama/blobs/*"), *site.state.glob("uploads/*")]


def test_eight_parallel_instances_share_nothing_even_after_a_killed_up(site, node, ssh_config):
    cards = [{**CARDS[0], "id": f"GPU-{number}"} for number in range(8)]
    node.settings["gpus"] = cards
    eight = (
        f"node = gpufleet.Node('gpu1', **{over_ssh(site, ssh_config, cards=cards)!r})\n"
        "for number in range(8):\n"
        "    gpufleet.Instance(f'chat{number}', node=node, sku={'devices': [{}], 'require_gpu': False})\n"
    )
    site.program(eight)
    argv = [BIN / "pulumi", "up", "--yes", "--skip-preview", "--non-interactive"]
    with subprocess.Popen(argv, cwd=site.folder, env=site.env, stdout=subprocess.DEVNULL) as up:
        eventually(lambda: processes_under(site.folder))
        for pid in [up.pid, *_descendants(up.pid)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    assert len([name for name in state_of(site) if name.startswith("chat")]) < 8

    site.pulumi("cancel", "--yes")
    site.pulumi("up")
    servers = node.servers().values()
    assert [it["status"] for it in servers] == ["running"] * 8
    assert sorted(card for it in servers for card in it["cards"]) == [card["id"] for card in cards]
    assert len({it["port"] for it in servers}) == 8
    site.pulumi("destroy")
    assert processes_under(site.folder) == []


def _descendants(pid):
    children = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(path.read_text().rpartition(")")[2].split()[1]) == pid:
                children.append(int(path.parent.name))
    return [it for child in children for it in (child, *_descendants(child))]


def test_a_node_may_be_unreachable_shelved_or_gone(site, node, sku, ssh_config, ports):
    options, cut = cuttable(site, ssh_config)
    talk = {"sku": "s", "port": ports}

    def declare(state, cards=CARDS):
        site.program(
            f"node = gpufleet.Node('gpu1', **{over_ssh(site, ssh_config, cards=cards, state=state, **options)!r})\n"
            f"gpufleet.Instance('chat', node=node, sku={sku!r}, port={ports!r})\n"
            f"gpufleet.Fleet('fleet', nodes=[node], skus={{'s': {sku!r}}}, instances={{'talk': {talk!r}}})\n"
        )

    def seen():
        state = state_of(site)
        return [
            (it["status"], [card["id"] for card in it["devices"]])
            for name in ("chat", "fleet")
            for it in state[name]["servers"]
        ]

    declare("active")
    site.pulumi("up")
    running = seen()
    cut()
    refused = site.pulumi("refresh", ok=False).out
    assert "gpu1 cannot be reached over SSH" in refused
    assert "GPUFLEET_GONE=gpu1" in refused
    assert seen() == running

    site.close()
    declare("shelved")
    site.pulumi("up")
    site.pulumi("refresh", "--expect-no-changes")
    assert seen() == [("stopped", [])] * 2

    cut(False)
    declare("active", [{**card, "id": f"{card['id']}2"} for card in CARDS])
    site.pulumi("up")
    assert [(status, card[-1]) for status, (card,) in seen()] == [("running", "2")] * 2
    assert all(answer(server["url"]) for server in node.servers().values())

    cut()
    site.env["GPUFLEET_GONE"] = "gpu1"
    site.pulumi("destroy")
    assert state_of(site) == {}

    del site.env["GPUFLEET_GONE"]
    declare("shelved")
    site.pulumi("up", ok=False)  # the fleet has nowhere to go
    site.pulumi("destroy")
    assert state_of(site) == {}


def test_a_stack_of_the_first_release_shows_no_diff(site, node):
    """released_state.json is `pulumi stack export --show-secrets` of this program, run by release 0.1.0."""
    released = Path(__file__).with_name("released_state.json").read_text().replace("/SITE", str(site.folder))
    (site.folder / "released.json").write_text(released)
    sku = {
        "context": 2048,
        "devices": [{"model": "4090"}],
        "require_gpu": False,
        "secret_env": {"TOKEN": "s3cret-token"},
    }
    program(site, sku, env={"A": 1}, resources={})
    site.pulumi("stack", "import", "--file", "released.json")
    site.pulumi("up", "--expect-no-changes")
    # This node has never had the server. It is made with the hash that the release wrote, so none would be restarted.
    site.pulumi("up", "--refresh")
    assert f'"spec_hash":"{node.servers()["chat-1"]["spec_hash"]}"' in released


def test_the_local_example_answers(site, ggufs):
    use_example(site, "local", model=str(ggufs[0]), state_dir=str(site.state), cards=2)
    site.pulumi("up")
    outputs = site.outputs()
    assert outputs["cards"] == ["GPU-example-1", "GPU-example-2"]
    assert answer(outputs["url"], "small")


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
    instance["port"] = free_range(9)  # another test may take a port of the default range between the two runs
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
