"""Installing the timer and the socket that publish a node's metrics."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..._model.facts import NodeSettings
from ..._model.monitoring import Exporter, ScrapedNode
from ..._model.revision import host_port, reached_at
from ..._model.schema import plain, read
from ..._render.metrics_units import ANSWER, CORE, FOLDER, HOME, METRICS, READER, REQUEST, SOCKET, TIMER, metrics_units
from ..bundle import install_bundle
from ..gateway.operations import read_gateways
from ..host import network, units
from ..host.files import remove_tree
from ..machine import Machine
from .changes import address_to_listen_on, diff_of, differing, is_loopback, require_systemd, runs, write_all


def _target(machine: Machine, exporter: Exporter, address: str) -> ScrapedNode:
    def endpoint(host: str, port: int) -> str:
        if exporter.address and not is_loopback(host):
            return host_port(exporter.address.strip("[]"), port)
        everywhere = reached_at(host) != host
        return host_port(network.addresses().get("outside", reached_at(host)) if everywhere else host, port)

    gateways = []
    for gateway in read_gateways(machine) if machine.state.gateways.is_dir() else ():
        url = urlsplit(gateway.metrics_url or "")
        if url.hostname and url.port:
            gateways.append(endpoint(url.hostname, url.port))
        else:
            machine.notes.append(
                f"The gateway of {gateway.owner} on {machine.name} has no metrics_port, so its traffic and its "
                "engines are not monitored. Give it one, and run this again."
            )
    return ScrapedNode(machine.name, endpoint(address, exporter.port), tuple(gateways), network.identity())


def _files(machine: Machine, exporter: Exporter, address: str) -> dict[Path, str]:
    settings = NodeSettings(
        state_dir=str(machine.state.root), gpus=machine.settings.gpus, labels=machine.settings.labels
    )
    args = {"file": METRICS, "power": plain(exporter.power)}
    request = {"op": "write_metrics", "node": machine.name, "settings": plain(settings), "args": args}
    texts = metrics_units(exporter, address, sys.executable)
    return {Path(REQUEST): json.dumps(request) + "\n", **{units.path_of(name): it for name, it in texts.items()}}


def _install(machine: Machine, exporter: Exporter) -> dict[str, Any]:
    require_systemd("the node's metrics")
    address = address_to_listen_on(exporter.bind, exporter.port, SOCKET, "\n")
    target, files = _target(machine, exporter, address), differing(_files(machine, exporter, address))
    diff, stale = diff_of(files), [it for it in (TIMER, SOCKET) if units.path_of(it) in files or not runs(it)]
    changed = install_bundle(Path(CORE), dry_run=machine.read_only) or bool(files or stale)
    if not machine.read_only:
        write_all(files)
        if stale or files.keys() - {Path(REQUEST)}:  # only then: a reload can cost containers their cards
            units.enable(TIMER)
            units.enable(SOCKET)
        for unit in stale:
            units.restart(unit)
    return {"changed": changed, "diff": diff, "target": plain(target, full=True)}


def _remove(machine: Machine, exporter: Exporter) -> dict[str, Any]:
    files = differing(dict.fromkeys(_files(machine, exporter, ""), ""))
    diff, changed = diff_of(files), bool(files) or Path(HOME).exists() or Path(FOLDER).exists()
    if changed:
        require_systemd("the node's metrics")
    if changed and not machine.read_only:
        units.path_of(ANSWER).unlink(missing_ok=True)  # a template cannot be stopped
        for unit in (SOCKET, TIMER, READER):
            units.uninstall(unit)
        units.reset_failed(READER)
        remove_tree(Path(FOLDER))
        remove_tree(Path(HOME))
    return {"changed": changed, "diff": diff, "target": None}


def set_up_exporter(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    exporter = read(Exporter, args)
    return (_install if exporter.state == "present" else _remove)(machine, exporter)
