"""Read-only questions about a node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._model.errors import GpufleetError
from .._model.facts import NO_ANSWER
from .._model.gateway import Gateway
from .._model.orders import Read
from .._model.query import Query
from .._model.requests import Model
from .._model.revision import Revision
from .._model.schema import plain, read
from .._model.server import Server, Settings, Sku, combine, fetch_key
from .descriptions import describe
from .host import network
from .host.files import disk_usage, read_text
from .machine import Machine
from .models.inventory import inventory
from .probes.cpu_power import CpuPower
from .probes.host import read_capacity
from .runtime_facts import read_runtime_facts
from .survey import Survey


def model_facts(machine: Machine, skus: Sequence[Sku]) -> dict[str, Any]:
    """The facts that the memory estimate needs for these SKUs."""
    if not skus:
        return {}
    from .models.shapes import read_shapes  # large, and most fleets have no use for it

    return dict(zip(("models", "unread_models"), read_shapes(skus, machine.state)))


def _gateways(machine: Machine) -> tuple[Gateway, ...]:
    if not machine.state.gateways.is_dir():
        return ()
    from .gateway.operations import read_gateways

    return tuple(read_gateways(machine))


def _lacking(machine: Machine, server: Server) -> list[str]:
    try:
        models: Sequence[Model] = machine.client(server).lacking(server)
    except (GpufleetError, OSError):  # a converge says what is wrong with the source
        models = server.models
    return [fetch_key(server, model) for model in models]


def facts(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    asked = read(Read, args)
    servers = [combine("sku", None, sku, Settings()) for sku in asked.skus]
    cpu_power, entries = CpuPower(), machine.entries()
    node = replace(
        Survey(machine, entries, lambda revision: True).node(entries),
        cpu_power_w=cpu_power.read(),
        disk_mib=disk_usage(machine.state.root).total >> 20,
        addresses=network.addresses(),
        network_id=network.identity(),
        state_dir=str(machine.state.root),
        stored=tuple(inventory(machine, entries)),
        lacking=tuple(key for server in servers for key in _lacking(machine, server)),
        untidy=machine.has_lost(entries) or any(client.untidy for client in machine.clients.values()),
        runtimes=read_runtime_facts(machine, servers),
        gateways=_gateways(machine),
        **model_facts(machine, asked.estimate),
    )
    return {"facts": plain(node, full=True)}


def overview(machine: Machine, __: Mapping[str, Any]) -> dict[str, Any]:
    """All that a Pulumi refresh needs of a node, in one trip."""
    capacity, servers = read_capacity(), list_servers(machine, Query(health=False))
    gpus = plain(machine.cards.gpus, full=True)
    return {"gpus": gpus, "cpus": capacity.cpus, "memory_mib": capacity.memory_mib, "instances": servers}


def _health(machine: Machine, revision: Revision) -> dict[str, Any]:
    try:
        verdict = machine.client(revision.spec).report(revision, lambda: machine.evidence(revision))
    except GpufleetError:
        return {"healthy": False, "backend": "unknown"}
    return {"healthy": True, "backend": verdict.backend, "version": verdict.version, "diagnosis": verdict.diagnosis}


def _failed_logs(machine: Machine, query: Query) -> list[dict[str, Any]]:
    """These outlive a server that never came to exist."""
    logs = []
    for path in sorted(machine.state.root.glob("servers/*/*/failed.log")):
        owner, name = path.parts[-3:-1]
        if query.names(owner, name):
            lines = (read_text(path) or "").splitlines()[-query.log_lines :]
            logs.append({"owner": owner, "name": name, "node": machine.name, "log": lines})
    return logs


def list_servers(machine: Machine, query: Query) -> list[dict[str, Any]]:
    if query.failed_log:
        return _failed_logs(machine, query)
    entries = machine.entries()
    survey = Survey(machine, entries, lambda revision: query.names(revision.owner, revision.name))
    servers = []
    for __, entry in sorted(entries.items()):
        revision = entry.revision
        if revision is None or not query.names(revision.owner, revision.name):
            continue
        server = describe(survey, revision.owner, revision.name, entry)
        if not query.admits(server, revision.cards):
            continue
        if query.health:
            answers = server["status"] == "running" and NO_ANSWER not in server["drift"]
            server.update(_health(machine, revision) if answers else {"healthy": False, "backend": None})
        if query.log_lines and revision.runtime not in machine.unreadable:
            server["log"] = machine.log(revision, query.log_lines).splitlines()
        servers.append(server)
    return servers
