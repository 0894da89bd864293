"""Prometheus's targets, jobs, configuration and unit. JSON is YAML, and keeps users' text as text."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from .._model.monitoring import Prometheus
from .._model.revision import host_port
from .unit import command_line

Group = Mapping[str, Any]  # of file-based service discovery
# The folder may be that of the user's own prometheus.yml.
NODES, GATEWAYS, DASHBOARD = "gpufleet-nodes.json", "gpufleet-gateways.json", "gpufleet-dashboard.json"
JOBS, RULES, CONFIGURATION = "gpufleet-scrape.yml", "gpufleet-rules.yml", "gpufleet-prometheus.yml"
UNIT, DATA = "gpufleet-prometheus.service", "gpufleet-prometheus"
# The label that has the node's name. A gateway's series have a `node` of their own, which is the server's.
_NAMED_BY = {NODES: "node", GATEWAYS: "gateway"}
_UNIT = """\
[Unit]
Description=Prometheus for gpufleet
Wants=network-online.target
After=network-online.target

[Service]
ExecStart={command}
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
DynamicUser=yes
StateDirectory={data}
LimitNOFILE=65536
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
"""


def _json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False)  # YAML has no surrogate pairs


def target_groups(settings: Prometheus, earlier: Mapping[str, Sequence[Group]]) -> dict[str, list[Group]]:
    """By file: those of the nodes that were read, and the earlier ones of the nodes to keep."""
    nodes = settings.nodes if settings.state == "present" else ()
    keep = set(settings.keep) - {it.name for it in nodes}
    found: dict[str, dict[str, Sequence[str]]] = {
        NODES: {it.name: (it.endpoint,) for it in nodes},
        GATEWAYS: {it.name: it.gateways for it in nodes},
    }
    groups = {}
    for file, label in _NAMED_BY.items():
        new = [{"targets": list(it), "labels": {label: name}} for name, it in found[file].items() if it]
        kept = [it for it in earlier[file] if it["labels"].get(label) in keep]
        groups[file] = sorted((*new, *kept), key=_json)
    return groups


def _jobs(folder: str, gateways: Sequence[Group]) -> str:
    found = [{"url": f"http://{it}/targets", "refresh_interval": "15s"} for one in gateways for it in one["targets"]]
    jobs = [
        {"job_name": "gpufleet-nodes", "file_sd_configs": [{"files": [f"{folder}/{NODES}"]}]},
        {"job_name": "gpufleet-gateways", "file_sd_configs": [{"files": [f"{folder}/{GATEWAYS}"]}]},
        {
            "job_name": "gpufleet-engines",
            "http_sd_configs": found,
            # Or an engine that two gateways route to would have every series twice, with equal labels.
            "relabel_configs": [{"source_labels": ["__address__"], "target_label": "via"}],
        },
    ]
    blocks = ("\n    ".join(f"{name}: {_json(value)}" for name, value in job.items()) for job in jobs)
    return "scrape_configs:\n" + "".join(f"  - {block}\n" for block in blocks)


def prometheus_files(settings: Prometheus, groups: Mapping[str, Sequence[Group]]) -> dict[str, str]:
    """By name in its folder; empty for a file that is not to be there."""
    jobs = _jobs(settings.dir, groups[GATEWAYS])
    own = {
        "global": {"scrape_interval": "15s", "evaluation_interval": "15s"},
        "rule_files": [RULES],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": settings.alertmanagers}]}]},
    }
    return {
        **{file: json.dumps(it, indent=1) + "\n" for file, it in groups.items()},
        JOBS: jobs,
        RULES: settings.rules,
        DASHBOARD: settings.dashboard or "",
        CONFIGURATION: ("".join(f"{name}: {_json(it)}\n" for name, it in own.items()) + jobs) * settings.install,
    }


def prometheus_unit(settings: Prometheus, address: str, program: str) -> str:
    argv = [
        program,
        f"--config.file={settings.dir}/{CONFIGURATION}",
        f"--storage.tsdb.path=/var/lib/{DATA}",
        f"--storage.tsdb.retention.time={settings.retention_days}d",
        f"--web.listen-address={host_port(address, settings.port)}",
    ]
    return _UNIT.format(command=command_line(argv), data=DATA)
