"""The monitoring role under real systemd and apt, on an inventory with no spec."""

import pytest
import yaml

from ansible_collections.gpufleet.llm.plugins.module_utils._render.prometheus import JOBS, RULES
from tests.lab.guest_packages import offering
from tests.lab.node import eventually
from tests.lab.prometheus import query
from tests.lab.site import Site

pytestmark = pytest.mark.long
FOLDER = "/etc/gpufleet-monitoring"
MADE = "find /etc /usr/local/lib /run/gpufleet* /var/lib -name 'gpufleet-m[eo]*' -o -name 'gpufleet-prometheus*'"


@pytest.fixture
def _debian(guest, tmp_path):
    with offering(guest, "prometheus", tmp_path):
        yield
    guest.run("dpkg --purge prometheus")


@pytest.mark.usefixtures("_debian")
def test_the_role_installs_a_prometheus_that_alerts_on_a_later_fallback_and_removes_it(guest, node, sku, tmp_path):
    site = Site(tmp_path)
    settings = {f"gpufleet_{name}": it for name, it in node.settings.items()}
    site.hosts = {"gpu1": {**guest.inventory_vars(), **settings, "gpufleet_labels": {"rack": 'r"1 $HOME %n'}}}
    play = {"hosts": "all", "gather_facts": False, "roles": ["gpufleet.llm.monitoring"]}
    (tmp_path / "monitoring.yml").write_text(yaml.safe_dump([play]))

    def role(*flags, ok=True, **variables):
        variables = {"prometheus_install": True, "interval": 10, "allow_from": ["10.9.0.0/24"], **variables}
        return site.playbook("monitoring.yml", *flags, ok=ok, **{f"monitoring_{k}": it for k, it in variables.items()})

    def made():
        return guest.run(MADE, check=False).stdout.split()

    assert "something else listens on 22" in role(prometheus_port=22, ok=False).out
    assert "+ListenStream=127.0.0.1:11402" in role("--check", "--diff").out
    assert made() == []
    try:
        assert role().changed()
        assert not (again := role("--diff")).changed(), again.out
        assert guest.run("systemctl is-enabled prometheus", check=False).stdout == "disabled\n"
        assert {"127.0.0.1:9090", "127.0.0.1:11402"} <= set(guest.run("ss -ltn").stdout.split())
        url = f"http://127.0.0.1:{guest.forward(9090)}"
        node.converge({"name": "chat-1", **sku, "devices": [{}]}, settings={"runtime": "systemd"})
        ((alert, _),) = eventually(lambda: query(url, 'ALERTS{alertname="GpufleetOnCpu",alertstate="firing"}'), 400)
        assert (alert["node"], alert["server"]) == ("gpu1", "chat-1")
        ((rack, watts),) = query(url, 'domain:gpufleet_power_watts:sum{kind="reserved"}')
        assert (rack["domain"], watts) == ('rack r"1 $HOME %n', 500)

        assert guest.run("journalctl -qu 'gpufleet-metrics@*' -u gpufleet-metrics-read").stdout == ""

        (tmp_path / "mine.yml").write_text("groups: [{name: mine, rules: [{record: mine, expr: vector(1)}]}]")
        assert role(rules=str(tmp_path / "mine.yml"), port=11403).changed()
        eventually(lambda: query(url, 'mine and on () up{instance="127.0.0.1:11403"} == 1'))

        # The user's own, on a host that is not the fleet's, while one node is outside the limit.
        guest.run(f"cd /etc/prometheus; echo 'rule_files: [{FOLDER}/{RULES}]' | cat - {FOLDER}/{JOBS} >prometheus.yml")
        guest.run("echo ARGS=--web.listen-address=127.0.0.1:9091 >/etc/default/prometheus; systemctl start prometheus")
        url = f"http://127.0.0.1:{guest.forward(9091)}"
        eventually(lambda: query(url, "mine"))
        site.hosts.update(watcher=guest.inventory_vars(), gpu2={})
        own = {"prometheus_install": False, "prometheus_host": "watcher", "prometheus_service": "prometheus"}
        assert role("--limit", "!gpu2", hosts="gpu*", **own).changed()
        # The port has changed back, and Prometheus shows a target that has left for two more intervals.
        left = [("gpu1", "127.0.0.1:11402")]
        eventually(lambda: [(it["node"], it["instance"]) for it, _ in query(url, "up == 1")] == left, 300)
        eventually(lambda: query(url, 'ALERTS{alertname="GpufleetOnCpu"}'))
        assert "127.0.0.1:9090" not in guest.run("ss -ltn").stdout
    finally:
        site.hosts = {"gpu1": site.hosts["gpu1"]}
        removed = role(state="absent")
    assert (removed.changed(), made(), role(state="absent").changed()) == (True, [], False)


def test_a_node_names_its_gateways_and_admits_only_whom_it_is_told_to(guest, node):
    address = node.ask("facts")["facts"]["addresses"]["private"]

    def publish(**args):
        answer = node.ask("node_metrics", {"bind": "private", **args})
        assert answer["errors"] == []
        return answer

    def scrape():
        return guest.run(f"curl -sf -m 10 http://{address}:11402/metrics", check=False).stdout

    try:
        assert node.ask("gateway", {"owner": "prod"})["errors"] == []
        assert "has no metrics_port" in publish(allow_from=[address])["warnings"][0]
        eventually(lambda: 'gpufleet_card_healthy{card="GPU-a"' in scrape())
        assert node.ask("gateway", {"owner": "prod", "metrics_port": 11401, "metrics_bind": "0.0.0.0"})["errors"] == []
        target = publish(allow_from=["10.9.0.0/24"])["target"]
        assert (target["endpoint"], target["gateways"]) == (f"{address}:11402", [f"{address}:11401"])
        assert scrape() == ""
    finally:
        node.ask("gateway", {"owner": "prod", "state": "absent"})
        publish(state="absent")
