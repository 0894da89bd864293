"""A Fleet's gateway under the real Pulumi engine."""

import json

import pytest
import yaml

from tests.lab.ports import free_port
from tests.lab.traffic import TOKEN, completion, connect, haproxies_under, request

pytestmark = pytest.mark.system
OTHER = "other-token-0123456789"


@pytest.fixture
def port(node):
    yield free_port()
    node.ask("gateway", {"owner": "prod", "state": "absent"})


def declare(site, sku, resource="fleet", **more):
    site.program(f"""
node = gpufleet.Node("gpu1", local=True, **{site.settings!r})
spec = {{"name": "prod", "skus": {{"s": {sku!r}}}, "instances": {{"chat": "s"}}, **{more!r}}}
fleet = gpufleet.Fleet({resource!r}, nodes=[node], **spec)
pulumi.export("url", fleet.gateway_url)
pulumi.export("inventory", fleet.inventory)
""")
    return site.pulumi("up").out


def status(port, model="tiny", token=TOKEN):
    return request(connect(port), "/v1/completions", completion(model), token)[0]


def test_a_fleet_creates_changes_and_removes_its_gateway(site, sku, port):
    gateway = {"node": "gpu1", "port": port, "keys": {"ops": {"token": TOKEN, "concurrent": 4}}}
    shown = declare(site, sku, gateway=gateway)
    assert "create the gateway on gpu1" in shown
    assert (site.outputs()["url"], status(port)) == (f"http://127.0.0.1:{port}", 200)
    running = haproxies_under(site.state)

    gateway.update(keys={**gateway["keys"], "team": OTHER}, routes={"coder": {"to": {"tiny": 100}}})
    shown += declare(site, sku, "renamed", gateway=gateway)
    assert (status(port, "coder", OTHER), haproxies_under(site.state)) == (200, running)
    shown += site.pulumi("stack", "export").out
    assert [it in shown for it in (TOKEN, OTHER)] == [False, False]
    site.pulumi("up", "--refresh", "--expect-no-changes")
    site.pulumi("destroy")
    assert haproxies_under(site.state) == set()


def test_the_role_runs_on_the_exported_inventory_and_its_gateway_outlives_the_stack(site, sku, port):
    declare(site, sku)
    (site.folder / "hosts.json").write_text(json.dumps(site.outputs()["inventory"]))
    role = {"role": "gpufleet.llm.gateway", "gateway_port": port, "gateway_tokens": [TOKEN]}
    (site.folder / "gateway.yml").write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "roles": [role]}]))
    site.run("ansible-playbook", "-i", "hosts.json", "gateway.yml")
    assert status(port) == 200
    site.pulumi("destroy")
    assert status(port) == 404
