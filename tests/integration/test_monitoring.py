"""Real Prometheus on real engines and the real gateway. The cards are stand-ins, so Ollama falls back to the CPU."""

import math
import re
import subprocess
import time
from pathlib import Path

import pytest

from ansible_collections.gpufleet.llm.plugins.filter._monitoring import node_options
from tests.lab.cards import NvidiaCard, build_cards
from tests.lab.gateways import keys, token_of, vllm_sku
from tests.lab.node import eventually
from tests.lab.ports import free_port
from tests.lab.prometheus import ROLE_FILES, dashboard_queries, hurried_prometheus, query, serving
from tests.lab.rollouts import deploy
from tests.lab.traffic import completion, connect, request

RULES = (ROLE_FILES / "rules.yml").read_text()


@pytest.mark.system
def test_promtool_finds_that_every_alert_fires_when_it_should():
    cases = Path(__file__).with_name("alerts.yml")
    done = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"alert: (\w+)", RULES)) == set(re.findall(r"alertname: (\w+)", cases.read_text()))


@pytest.mark.system
def test_rules_that_prometheus_would_refuse_are_not_written(node, tmp_path):
    answer = node.ask("prometheus", {"dir": str(tmp_path / "files"), "rules": RULES.replace("> 0.9", ">")})
    assert "promtool refuses" in answer["errors"][0]
    assert not (tmp_path / "files").exists()


@pytest.mark.parametrize(
    "with_vllm", [pytest.param(False, marks=pytest.mark.system), pytest.param(True, marks=pytest.mark.long)]
)
def test_prometheus_follows_the_fleet_and_alerts_on_a_real_fallback(node, sku, ports, tmp_path, with_vllm):
    node.place.env.update(build_cards(tmp_path / "cards", [NvidiaCard("GPU-a", "0000:01:00.0", power_w=400)]).env)
    node.settings["gpus"] = []
    facility = {"labels": {"gpu1": {"rack": "r1"}}, "budgets": [{"where": {"rack": "r1"}, "cap_w": 670}]}
    gateway = {"node": "gpu1", "port": free_port(), "metrics_port": free_port(), "keys": keys(team={})}
    skus = {"card": sku, "cpu": {**sku, "devices": []}, "off": {"models": [{**sku["models"][0], "name": "other"}]}}
    instances = {"small": {"sku": "cpu", "port": ports}, "off": {"sku": "off", "port": ports, "state": "stopped"}}
    file, folder = tmp_path / "metrics.prom", tmp_path / "files"

    def apply(**more):
        more = {name: {"sku": it, "port": ports} for name, it in more.items()}
        spec = {"name": "prod", "prune": True, "skus": skus, "instances": {**instances, **more}, "gateway": gateway}
        assert not deploy(node, {**spec, "facility": facility}).errors
        read()

    def read():
        told = node_options(facility, ["gpu1"], {"gpu1": {}})["gpu1"]
        args = {"file": str(file), "power": told["power"]}
        assert node.ask("write_metrics", args, labels=told["labels"])["errors"] == []

    def firing():
        alerts = (it for it, _ in query(url, 'ALERTS{alertstate="firing"}'))
        return {(it["alertname"], it.get("replica_of") or it.get("domain") or it.get("model")) for it in alerts}

    def without_data():
        for model in ["tiny", *["smol"] * with_vllm]:
            status, text = request(connect(gateway["port"]), "/v1/completions", completion(model), token_of("team"))
            assert status == 200, text
        time.sleep(1)
        queries = (it for it in dashboard_queries() if with_vllm or "vllm:" not in it)
        return [it for it in queries if all(math.isnan(value) for _, value in query(url, it))]

    try:
        apply()
        with serving(file) as port:
            target = {
                "name": "gpu1",
                "endpoint": f"127.0.0.1:{port}",
                "gateways": f"127.0.0.1:{gateway['metrics_port']}",
            }
            assert node.ask("prometheus", {"dir": str(folder), "nodes": [target], "rules": RULES})["errors"] == []
            with hurried_prometheus(folder) as url:
                rack = {("GpufleetPowerNearLimit", "rack r1")}  # 400 W and 150 W, of 603 W
                eventually(lambda: firing() == rack)

                skus.update({"smol": vllm_sku("smol")} if with_vllm else {})
                apply(chat="card", **({"smol": "smol"} if with_vllm else {}))
                eventually(lambda: firing() == {*rack, ("GpufleetOnCpu", "chat")})
                lint = subprocess.run(["promtool", "check", "metrics"], input=file.read_bytes(), capture_output=True)
                assert (lint.returncode, lint.stderr) == (0, b"")
                assert any(not without_data() for _ in range(40)), without_data()

                for _ in range(2):  # a stopped model's 503 is no error, and a rate needs a rise
                    refused = request(
                        connect(gateway["port"]), "/v1/completions", completion("other"), token_of("team")
                    )
                    assert refused[0] == 503
                    eventually(lambda: query(url, 'gpufleet_gateway_requests_total{status="503"}'))
                apply()
                eventually(lambda: not query(url, '{server=~"chat-1|smol-1"}') and firing() == rack)

                node.kill(node.servers()["small-1"])
                read()
                out = {("GpufleetServerDown", "small"), ("GpufleetNoHealthyReplica", "small")}
                eventually(lambda: firing() == {*rack, *out, ("GpufleetModelUnreachable", "tiny")})
    finally:
        node.ask("gateway", {"owner": "prod", "state": "absent"})
