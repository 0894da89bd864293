"""What the release deployed goes on running under today's code, and the release can still read what that writes."""

import os
import shutil
import signal

import pytest
import yaml

from tests.lab.paths import REPOSITORY
from tests.lab.ports import free_port
from tests.lab.site import answer, environment_of, processes_under
from tests.lab.traffic import TOKEN, completion, connect, haproxies_under, request
from tests.upgrade.releases import environment_for, running

SECRET = {"HF_TOKEN": "correct-horse-battery"}


def servers(site):
    """By port, from the processes themselves. A server leads the session of its runners."""
    leaders = {os.getsid(pid) for pid in processes_under(site.folder)}
    return {environment_of(pid)["OLLAMA_HOST"]: pid for pid in leaders}


def gateways(site):
    return haproxies_under(site.state)


@pytest.fixture
def gateway_port(site):
    yield free_port()
    for pid in gateways(site):
        os.kill(pid, signal.SIGKILL)


def test_a_fleet_that_ansible_deployed_is_not_touched(site, sku, ggufs, released, gateway_port):
    shutil.copy(ggufs[1], site.folder / "here.gguf")
    copied = {"name": "copied", "from": "here.gguf", "copy": True}
    slices = [{"sharing": "shared", "memory": "25%"}]
    skus = {"whole": {**sku, "secret_env": SECRET}, "slice": {**sku, "models": [copied], "devices": slices}}
    spec = {"name": "prod", "skus": skus, "instances": {"chat": {"sku": "whole"}, "other": {"sku": "slice"}}}
    play = {"hosts": "gpu1", "gather_facts": False, "roles": ["gpufleet.llm.gateway"]}
    (site.folder / "site.yml").write_text(yaml.safe_dump([{"import_playbook": "gpufleet.llm.deploy"}, play]))

    def changes():
        variables = {"gpufleet": spec, "gateway_port": gateway_port, "gateway_tokens": [TOKEN]}
        return site.playbook("site.yml", **variables).changed()

    def assert_it_serves():
        for model in ("tiny", "copied"):
            assert request(connect(gateway_port), "/v1/completions", completion(model))[0] == 200

    with running(site, released):
        assert changes()
    before = servers(site), gateways(site)
    assert [len(it) for it in before] == [2, 2]

    with running(site, REPOSITORY):
        assert not changes()
        assert (servers(site), gateways(site)) == before
        assert_it_serves()

        skus["whole"]["context"] = 512
        assert site.deploy(spec).changed()
        assert_it_serves()
    after = servers(site)
    (new,) = set(after.values()) - set(before[0].values())
    assert len(after) == 2
    assert environment_of(new).items() >= {**SECRET, "OLLAMA_CONTEXT_LENGTH": "512"}.items()

    with running(site, released):
        assert changes(), "it gives the gateway its own configuration again"
        assert not changes()
    assert servers(site) == after
    assert_it_serves()


def test_the_release_leaves_a_gateway_with_named_keys_closed(site, released, gateway_port):
    with running(site, REPOSITORY):
        site.deploy({"name": "prod", "gateway": {"node": "gpu1", "port": gateway_port, "keys": {"ops": TOKEN}}})
    site.env.update(environment_for(released))  # it stops before the node keeps a copy of its code
    assert "Upgrade this one" in site.deploy({"name": "prod"}, ok=False).out
    assert [request(connect(gateway_port), "/v1/models", token=it)[0] for it in (None, TOKEN)] == [401, 200]


def test_a_stack_that_pulumi_deployed_is_not_touched(site, sku, released):
    def declare(**more):
        site.program(f"""
node = gpufleet.Node("gpu1", local=True, **{site.settings!r})
sku = gpufleet.Sku("small", secret_env={SECRET!r}, **{{**{sku!r}, **{more!r}}})
chat = gpufleet.Instance("chat", node=node, sku=sku, port={ports[0]}, devices=[{{"id": "GPU-a"}}])
instances = {{"pair": {{"sku": "small", "port": {ports[1]}, "devices": [{{"id": "GPU-b"}}]}}}}
fleet = gpufleet.Fleet("fleet", nodes=[node], skus={{"small": sku}}, instances=instances)
pulumi.export("urls", [chat.url, fleet.urls["pair-1"]])
""")

    ports = free_port(), free_port()
    with running(site, released):
        declare()
        site.pulumi("up")
    before = servers(site)
    assert len(before) == 2

    with running(site, REPOSITORY):
        site.pulumi("up", "--refresh", "--expect-no-changes")
        assert servers(site) == before
        declare(context=512)
        site.pulumi("up")
    after = servers(site)
    assert after.keys() == before.keys()
    assert [environment_of(pid)["OLLAMA_CONTEXT_LENGTH"] for pid in after.values()] == ["512", "512"]
    assert all(answer(url) for url in site.outputs()["urls"])

    with running(site, released):
        site.pulumi("up", "--refresh")
    assert servers(site) == after

    with running(site, REPOSITORY):
        site.pulumi("destroy")
    assert servers(site) == {}
