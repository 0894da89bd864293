"""The modules and the plan filter, called from a play."""

import json

from tests.lab.site import environment_of

PLUGINS = {"module": ["device_sync", "gpu_facts", "instance", "instance_info", "instances"], "filter": ["plan"]}


def test_one_server_through_its_life(site, sku):
    server = {"owner": "prod", "name": "chat-1", **sku, "secret_env": {"TOKEN": "swordfish"}}
    sync = {"owner": "prod", "name": "chat-1", "devices": [{"model": "4090", "count": 2}]}
    made, again, foreseen, synced, resynced, found, missed, facts, detached = site.tasks(
        ("instance", server),
        ("instance", server),
        ("device_sync", sync, {"check_mode": True, "diff": True}),
        ("device_sync", sync),
        ("device_sync", sync),
        ("instance_info", {"card": "rtx 4090", "volume": "none", "network": "host"}),
        ("instance_info", {"owner": "other"}),
        ("gpu_facts", {"labels": {"rack": 1}}),
        ("device_sync", {**sync, "devices": []}),
    )
    assert [it["changed"] for it in (made, again, foreseen, synced, resynced, found, facts)] == [
        True,
        False,
        True,
        True,
        False,
        False,
        False,
    ]
    assert (
        foreseen["steps"]
        == synced["steps"]
        == [{"action": "attach", "instance": "chat-1", "node": "gpu1", "device": "GPU-b"}]
    )
    assert foreseen["diff"]["after"]["chat-1"]["cards"] == ["GPU-a", "GPU-b"]
    assert ([it["url"] for it in found["instances"]], missed["instances"]) == ([made["url"]], [])

    node = facts["ansible_facts"]["gpufleet_node"]
    assert (node["name"], node["labels"]) == ("gpu1", {"rack": "1"})
    assert {"GPU-a", "GPU-b", "GPU-c"} <= {gpu["id"] for gpu in node["gpus"]}
    assert [it["devices"] for it in node["instances"] if it["owner"] == "prod"] == [synced["devices"]]

    env = environment_of(detached["instance"]["pid"])
    assert (env["CUDA_VISIBLE_DEVICES"], env["TOKEN"]) == ("-1", "swordfish")


def test_bad_options_are_named_and_nothing_is_made(site):
    faults, unknown, card = site.tasks(
        ("instance", {"owner": "prod", "name": "chat-1", "memory": "lots", "devices": [{"modle": "A100"}]}),
        ("device_sync", {"owner": "prod", "name": "chat-1", "devices": "none"}),
        ("gpu_facts", {"gpus": [{"model": "A100"}]}),
    )
    assert sorted(faults["msg"].splitlines()) == [
        'devices[0].modle: unknown key. Did you mean "model"?',
        'memory: expected a size such as 24GiB or 512MiB, got "lots".',
    ]
    assert "there is no server prod/chat-1 on gpu1" in unknown["msg"]
    assert card["msg"] == "gpus[0].id: is required."
    assert not site.state.exists()


def test_the_plan_filter_holds_no_secret(site, sku):
    spec = {
        "name": "prod",
        "skus": {"s": {**sku, "secret_env": {"T": "swordfish"}}},
        "instances": {"chat": {"sku": "s"}},
    }
    (site.folder / "play.yml").write_text(
        "- hosts: all\n  gather_facts: false\n  tasks:\n    - gpufleet.llm.gpu_facts:\n    - name: plan\n      debug:\n"
        "        msg: '{{ gpufleet | gpufleet.llm.plan([ansible_facts.gpufleet_node], now=0) }}'\n"
    )
    run = site.playbook("play.yml", gpufleet=spec)
    assert run.shown("plan")["steps"] == [{"action": "create", "instance": "chat-1", "node": "gpu1"}]
    assert "swordfish" not in run.out


def test_every_plugin_documents_its_options_returns_and_examples(site):
    for kind, names in PLUGINS.items():
        pages = json.loads(site.run("ansible-doc", "--json", "-t", kind, *(f"gpufleet.llm.{it}" for it in names)).out)
        assert len(pages) == len(names)
        for page in pages.values():
            assert page["examples"].strip()
            assert page["return"]
            assert all(option["description"] for option in page["doc"]["options"].values())
