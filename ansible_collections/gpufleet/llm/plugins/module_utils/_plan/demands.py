"""From a spec as written to the servers that it asks for, with every fault reported at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._engines.registry import engine_for
from .._model.errors import SpecError
from .._model.fleet import MOST_SERVERS, Fleet, Instance, replica_name
from .._model.schema import Faults, Record, attempt, child, keys_of, suggest
from .._model.server import Server, Settings, Sku, combine


@dataclass(frozen=True)
class Demand:
    """One server, and where it may go."""

    server: Server
    rules: Instance = Instance()
    planned_cards: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.server.name

    @property
    def reach(self) -> tuple[object, ...]:
        """Equal for demands that may go to the same nodes."""
        return self.rules.node, *self.rules.selector.items()


def server_faults(server: Server) -> Iterator[tuple[str, str]]:
    yield from server.rules()
    yield from engine_for(server).faults(server)


def source_conflicts(servers: Iterable[Server]) -> Iterator[tuple[Server, str]]:
    """Servers that share a store cannot hold two models under one name."""
    first: dict[tuple[str, str | None, str], tuple[Server, str | None]] = {}
    for server in servers:
        for model in server.models if server.state != "absent" else ():
            stored_as = engine_for(server).stored_name(model)
            other, source = first.setdefault((server.engine, server.models_dir, stored_as), (server, model.source))
            if source != model.source:
                where = f"from {source or 'its registry'} in {other.sku or other.name}"
                yield server, f'"{model.name}" comes {where}, and a node has one model of a name. Rename one of them.'


def is_instances_own(path: str, instance: Settings) -> bool:
    """Whether a server has the value at this path from its instance, rather than from its SKU."""
    top, _, variable = path.partition("[")[0].partition(".")
    if top in ("env", "secret_env"):
        return variable in getattr(instance, top)
    return top in keys_of(Settings) and (top not in keys_of(Sku) or bool(getattr(instance, top)))


def _first_server(fleet: Fleet, name: str, instance: Instance) -> Server:
    return combine(replica_name(name, 1), instance.sku, fleet.skus.get(instance.sku or "", Sku()), instance)


def _instance_faults(fleet: Fleet, name: str, written_skus: Iterable[str]) -> Iterator[tuple[str, str]]:
    instance, path = fleet.instances[name], f"instances.{name}"
    levels = (*fleet.facility.levels, "node")
    if instance.spread and instance.spread not in levels:
        yield f"{path}.spread", f'"{instance.spread}" is no level. {suggest(instance.spread, levels, "levels")}'
    if instance.sku in fleet.skus:
        for fault, problem in server_faults(_first_server(fleet, name, instance)):
            yield child(path if is_instances_own(fault, instance) else f"skus.{instance.sku}", fault), problem
    elif instance.state == "absent":
        return
    elif instance.sku is None:
        yield f"{path}.sku", "is required."
    elif instance.sku not in written_skus:
        yield f"{path}.sku", f'there is no SKU "{instance.sku}". {suggest(instance.sku, written_skus, "SKUs")}'


def _fleet_faults(fleet: Fleet, written: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not fleet.name:
        yield "name", "is required: it is the owner written on everything that this fleet creates."
    if sum(instance.replicas for instance in fleet.instances.values()) > MOST_SERVERS:
        yield "instances", f"asks for more than the limit of {MOST_SERVERS} servers."
        return
    skus = written.get("skus")
    written_skus = dict.fromkeys(map(str, skus)) if isinstance(skus, Mapping) else {}
    for name in fleet.instances:
        yield from _instance_faults(fleet, name, written_skus)
    servers = (_first_server(fleet, name, instance) for name, instance in fleet.instances.items())
    for server, problem in source_conflicts(servers):
        yield f"skus.{server.sku}.models", problem


def unechoed(faults: Faults, more: Iterable[tuple[str, str]]) -> Faults:
    """Both lists, without the later faults that only follow from a key which could not be read."""
    unread = {path for path, _ in faults}
    stems = {path.rpartition(".")[0] for path in unread} | {path.partition("[")[0] for path in unread}

    def follows(path: str) -> bool:
        parent, _, last = path.partition("[")[0].rpartition(".")
        needs = {"require_gpu": "devices", "warm": "models"}.get(last)
        return path in unread or bool(needs and (parent in stems or child(parent, needs) in stems))

    return faults + [(path, problem) for path, problem in more if not follows(path)]


def read_fleet(spec: Any) -> Fleet:
    if not isinstance(spec, Mapping):
        raise SpecError([("gpufleet", "expected a mapping with name, skus and instances.")])
    faults: Faults = []
    fleet: Fleet = attempt(Record(Fleet), spec, "", faults)
    faults = unechoed(faults, _fleet_faults(fleet, spec))
    if faults:
        raise SpecError(faults)
    return fleet


def demands_of(fleet: Fleet) -> list[Demand]:
    """Every replica that should exist."""
    demands = []
    for name, instance in fleet.instances.items():
        if instance.state != "absent":
            first = _first_server(fleet, name, instance)
            numbers = range(1, instance.replicas + 1)
            demands += [Demand(replace(first, name=replica_name(name, number)), instance) for number in numbers]
    return demands
