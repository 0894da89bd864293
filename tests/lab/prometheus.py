"""Real Prometheus on the monitoring role's files, and a node's metrics with no systemd."""

import contextlib
import json
import re
import socketserver
import subprocess
import threading
import time
from urllib.parse import urlencode

import yaml

from ansible_collections.gpufleet.llm.plugins.module_utils._render.metrics_units import SERVE
from ansible_collections.gpufleet.llm.plugins.module_utils._render.prometheus import JOBS, RULES
from tests.lab.paths import REPOSITORY
from tests.lab.ports import free_port
from tests.lab.site import call

ROLE_FILES = REPOSITORY / "ansible_collections/gpufleet/llm/roles/monitoring/files"


def query(url, expression):
    """Labels and value; nothing while Prometheus starts."""
    time.sleep(0.02)  # it is called in loops
    try:
        found = call(url, f"/api/v1/query?{urlencode({'query': expression})}")["data"]["result"]
    except OSError as error:
        if getattr(error, "code", 503) != 503:
            raise
        return []
    return [(it["metric"], float(it["value"][1])) for it in found]


def dashboard_queries():
    """As Grafana sends them with All chosen."""
    board = json.loads((ROLE_FILES / "dashboard.json").read_text())
    queries = [it["expr"] for panel in board["panels"] for it in panel.get("targets", ())]
    for variable in (it for it in board["templating"]["list"] if it["type"] == "query"):
        queries.append(re.sub(r"label_values\((\w+), (\w+)\)", r'\1{\2!=""}', variable["query"]))
        queries = [it.replace(f"${variable['name']}", variable["allValue"]) for it in queries]
    return [it.replace("$__rate_interval", "1m") for it in queries]


@contextlib.contextmanager
def serving(file):
    """Runs the unit's script for each connection, as the socket does. Gives the port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            subprocess.run(["/bin/sh", "-c", SERVE, file], stdin=self.request, stdout=self.request, check=True)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextlib.contextmanager
def hurried_prometheus(folder):
    """A user's own, with the jobs pasted in. It works each second, and an alert waits only that long."""
    (folder / "hurried.yml").write_text(re.sub(r"for: \w+", "for: 1s", (folder / RULES).read_text()))
    own = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": ["hurried.yml"]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(own) + (folder / JOBS).read_text())
    endpoint = f"127.0.0.1:{free_port()}"
    argv = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={endpoint}",
    ]
    with subprocess.Popen([*argv, "--log.level=warn"], cwd=folder) as process:
        try:
            yield f"http://{endpoint}"
        finally:
            process.kill()
