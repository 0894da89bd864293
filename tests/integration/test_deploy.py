"""The playbooks, as a user runs them."""

import shutil
import stat
import sys

import pytest

from tests.contract import ODD_TEXT
from tests.lab.site import BIN, PORTS, Unsafe, answer, environment_of, processes_under, snapshot

pytestmark = pytest.mark.usefixtures("ports")


def fleet(sku, **instances):
    return {
        "name": "prod",
        "skus": {"small": sku},
        "instances": {name: {"sku": "small", "port": PORTS, **it} for name, it in instances.items()},
    }


def cards(*letters):
    return {"devices": [{"id": f"GPU-{letter}"} for letter in letters]}


def test_only_the_difference_is_applied_and_a_dry_run_names_it(site, node, sku):
    foreseen = site.deploy(fleet(sku, chat=cards("a", "b")), "--check", "--diff")
    assert foreseen.changed()
    assert not site.state.exists()
    first = site.deploy(fleet(sku, chat=cards("a", "b")))
    before = node.servers()["chat-1"]
    assert first.plan == foreseen.plan
    assert first.steps == ["import tiny on gpu1", f"create chat-1 on gpu1: GPU-a, GPU-b, port {before['port']}"]
    assert foreseen.said("Show the servers")[1].split()[-2:] == ["planned", "create"]
    assert first.said("Show the servers")[1].split()[:6] == ["chat-1", "gpu1", "GPU-a,", "GPU-b", before["url"], "cpu"]
    assert before["url"] in foreseen.out

    untouched = snapshot(site.state)
    again = site.deploy(fleet(sku, chat={**cards("a", "b"), "state": "present"}))
    assert (again.changed(), again.plan) == (False, ["Total: nothing to change."])
    assert "On the nodes" not in again.out, "it takes one round trip"
    assert again.said("Show the servers")[1].split()[:-1] == first.said("Show the servers")[1].split()[:-1]
    foreseen = site.deploy(fleet(sku, chat=cards("a", "c")), "--check", "--diff")
    assert '-            "GPU-b"\n+            "GPU-c"' in foreseen.out
    assert (snapshot(site.state), node.servers()["chat-1"]["pid"]) == (untouched, before["pid"])

    applied = site.deploy(fleet(sku, chat=cards("a", "c")))
    steps = ["detach GPU-b from chat-1 on gpu1", "attach GPU-c to chat-1 on gpu1"]
    assert applied.steps == foreseen.steps == steps
    after = node.servers()["chat-1"]
    assert environment_of(after["pid"])["CUDA_VISIBLE_DEVICES"] == "GPU-a,GPU-c"
    assert answer(after["url"])


def test_two_instances_swap_cards_with_one_restart_each(site, node, sku):
    starts, counting = site.folder / "starts", site.folder / "ollama"
    counting.write_text(f'#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES" >> {starts}\nexec {BIN}/ollama "$@"\n')
    counting.chmod(0o755)
    sku = {**sku, "executable": str(counting)}
    site.deploy(fleet(sku, one=cards("a"), two=cards("b")))
    starts.unlink()
    site.deploy(fleet(sku, one=cards("b"), two=cards("a")))
    assert {name: it["cards"] for name, it in node.servers().items()} == {"one-1": ["GPU-b"], "two-1": ["GPU-a"]}
    assert sorted(starts.read_text().split()) == ["GPU-a", "GPU-b"]


def test_each_mistake_gives_one_message_and_the_server_runs_on(site, node, sku):
    site.deploy(fleet(sku, chat={}))
    before = node.servers()["chat-1"]
    mistakes = {
        "gpu1 has 3 × NVIDIA GeForce RTX 4090": {"devices": [{"model": "4090", "count": 4}]},
        'skus.small.modles: unknown key. Did you mean "models"?': {"modles": []},
        "/nowhere/tiny.gguf does not exist on this node": {"models": [{"name": "tiny", "from": "/nowhere/tiny.gguf"}]},
    }
    for message, mistake in mistakes.items():
        run = site.deploy(fleet({**sku, **mistake}, chat={}), ok=False)
        assert (run.out.count("[ERROR]"), run.out.count(message)) == (1, 1), run.out
    assert node.servers()["chat-1"]["pid"] == before["pid"]


def test_a_cpu_fallback_fails_the_run_and_halts_the_other_replica(site, node, sku):
    site.deploy(fleet(sku, chat={"replicas": 2}))
    before = node.servers()
    run = site.deploy(fleet({**sku, "require_gpu": True}, chat={"replicas": 2}), ok=False)
    assert "chat-1 on gpu1: require_gpu: the server fell back to the CPU" in run.out
    assert "chat-2 was not changed" in run.out
    assert answer(before["chat-1"]["url"])
    assert node.servers()["chat-2"]["pid"] == before["chat-2"]["pid"]


def test_a_killed_server_is_drift_and_removal_keeps_the_models(site, node, sku):
    site.deploy(fleet(sku, chat={"replicas": 2}))
    node.kill(node.servers()["chat-1"])
    assert "dead" in site.playbook("gpufleet.llm.status").shown("Show the servers")[1]
    foreseen = site.deploy(fleet(sku, chat={"replicas": 2}), "--check")
    assert (foreseen.changed(), foreseen.steps) == (True, ["update chat-1 on gpu1: it is not running"])
    site.deploy(fleet(sku, chat={}))
    (server,) = node.servers().values()
    assert answer(server["url"])
    assert (
        "Listening on"
        in site.playbook("gpufleet.llm.logs", "-e", "gpufleet_instance=chat", "-e", "gpufleet_lines=999").out
    )
    assert (
        "No node has a server chta" in site.playbook("gpufleet.llm.logs", "-e", "gpufleet_instance=chta", ok=False).out
    )

    emptied = site.deploy({**fleet(sku), "instances": None})
    assert not emptied.changed()
    assert "chat-1 on gpu1 is no longer declared" in emptied.out
    site.deploy(fleet(sku, chat={"state": "absent"}))
    assert processes_under(site.folder) == []
    assert list(site.state.glob("models/ollama/manifests/*/*/tiny/latest"))
    purged = site.deploy(fleet(sku, chat={"state": "absent", "purge": True}))
    assert purged.steps == ["delete model tiny on gpu1"]
    assert not list(site.state.glob("models/ollama/blobs/*"))


@pytest.mark.usefixtures("_no_cached_code")
def test_secrets_show_nowhere_and_text_is_never_templated(site, node, sku):
    secret = "correct-horse-battery"
    (site.folder / "password").write_text("vault")
    vault = ("--vault-password-file", "password")
    (site.folder / "vault.yml").write_text(
        site.run("ansible-vault", "encrypt_string", *vault, "-n", "token", secret).out.replace(
            "Encryption successful\n", ""
        )
    )
    sku = {
        **sku,
        "secret_env": {"HF_TOKEN": "{{ token }}"},
        "env": {name: Unsafe(text) for name, text in ODD_TEXT.items()},
    }
    flags = ("-vvv", "--diff", "-e", "@vault.yml", *vault)
    shown = site.deploy(fleet(sku, chat={}), *flags).out
    env = environment_of(node.servers()["chat-1"]["pid"])
    assert {name: env[name] for name in (*ODD_TEXT, "HF_TOKEN")} == {**ODD_TEXT, "HF_TOKEN": secret}

    shown += site.deploy(fleet({**sku, "require_gpu": True}, chat={}), *flags, ok=False).out
    shown += site.deploy(
        fleet({**sku, "secret_env": "{{ token }}", "secert_env": {"A": "{{ token }}"}}, chat={}), *flags, ok=False
    ).out
    shown += site.playbook("gpufleet.llm.status", "-vvv").out
    assert secret not in shown
    holding = [path for path in site.folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    assert [(path.name, stat.S_IMODE(path.stat().st_mode)) for path in holding] == [("stamp.json", 0o600)]


def test_a_secret_that_is_part_of_every_name_spoils_neither_the_run_nor_the_diagnosis(site, node, sku):
    site.deploy(fleet({**sku, "secret_env": {"DEBUG": 1, "KIND": "cpu"}}, chat={}))
    assert node.servers()["chat-1"]["backend"] == "cpu"


def test_over_ssh_with_a_model_copied_from_the_controller(site, node, sku, ggufs, ssh_config):
    site.hosts["gpu1"].update(
        ansible_connection="ssh",
        ansible_host="labnode",
        ansible_ssh_common_args=f"-F {ssh_config}",
        ansible_control_path_dir=str(ssh_config.parent),
        ansible_python_interpreter=sys.executable,
    )
    spec = fleet({**sku, "models": [{"name": "tiny", "from": "here.gguf", "copy": True}]}, chat={})
    shutil.copy(ggufs[0], site.folder / "here.gguf")
    assert site.deploy(spec, "--check").changed()
    run = site.deploy(spec)
    server = node.servers()["chat-1"]
    assert f"ssh -N -L {server['port']}:127.0.0.1:{server['port']} labnode" in run.out
    said = answer(server["url"])
    (site.folder / "here.gguf").touch()
    assert not site.deploy(spec).changed()
    shutil.copy(ggufs[1], site.folder / "here.gguf")
    assert "update chat-1 on gpu1: model tiny has changed" in site.deploy(spec).out
    assert answer(server["url"]) != said


def test_a_move_starts_the_new_server_first_and_a_limit_duplicates_nothing(site, node, sku):
    site.hosts["gpu2"] = site.local_host(site.folder / "state2")
    site.deploy(fleet(sku, chat={"node": "gpu2"}))
    assert "may already run on gpu2" in site.deploy(fleet(sku, chat={}), "--limit", "gpu1", ok=False).out
    assert node.servers() == {}

    site.deploy(fleet({**sku, "require_gpu": True}, chat={"node": "gpu1"}), ok=False)
    assert processes_under(site.folder / "state2")
    assert site.deploy(fleet(sku, chat={"node": "gpu1"})).steps[-1].startswith("move chat-1 from gpu2 to gpu1: GPU-")
    assert answer(node.servers()["chat-1"]["url"])
    assert processes_under(site.folder / "state2") == []


def test_hosts_of_different_fleets_are_not_planned_as_one(site, sku):
    site.hosts["gpu2"] = {**site.local_host(site.folder / "state2"), "gpufleet": {"name": "stage"}}
    assert "different fleets (prod, stage)" in site.deploy(fleet(sku, chat={}), "--check", ok=False).out
    assert site.deploy(fleet(sku, chat={}), "--check", "-e", "gpufleet_hosts=gpu1").changed()


def test_a_run_with_no_host_or_with_keys_beside_the_spec_fails(site, sku):
    spec = fleet(sku, chat={})
    assert "There is no inventory" in site.run("ansible-playbook", "gpufleet.llm.deploy", ok=False).out
    assert "No host matches gpufleet_hosts=gpus" in site.deploy(spec, "-e", "gpufleet_hosts=gpus", ok=False).out
    site.hosts["web"] = {}
    assert "--limit leaves no host" in site.deploy(spec, "-e", "gpufleet_hosts=gpu1", "-l", "web", ok=False).out
    del site.hosts["web"]
    run = site.playbook("gpufleet.llm.deploy", instances=spec.pop("instances"), gpufleet=spec, ok=False)
    assert run.out.count("instances: is beside gpufleet") == 1
    assert "pools: is beside" in site.playbook("gpufleet.llm.deploy", "-C", pools={"www": {}}, gpufleet=spec).out
    assert not site.state.exists()
