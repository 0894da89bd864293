"""From a fleet spec and facts as written to frozen data, with every fault reported at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ....module_utils._allocate.requests import (
    engine_faults,
    is_instances_own,
    server_faults,
    source_conflicts,
    unechoed,
)
from ....module_utils._engines.base import Engine
from ....module_utils._engines.registry import ENGINES
from ....module_utils._model.errors import SpecError
from ....module_utils._model.facts import Node
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.gateway_access import plain_name
from ....module_utils._model.instance import MOST_SERVERS, Instance, replica_name
from ....module_utils._model.schema import (
    MOST_ITEMS,
    Faults,
    ListOf,
    Record,
    attempt,
    child,
    evolve,
    read_with,
    suggest,
)
from ....module_utils._model.server import Server, Sku, combine
from ..limits.cost import price_faults

_NO_SKU = Sku()
_FREE_TEXT = ("env", "secret_env", "selector", "registries", "price")
_MOST_GIB_OF_A_CARD = 288
DEEPEST = 12
MOST_VALUES = 3_000_000


def first_server(fleet: Fleet, name: str) -> Server:
    instance = fleet.instances[name]
    return combine(replica_name(name, 1), instance.sku, fleet.skus.get(instance.sku or "", _NO_SKU), instance)


def _pool_faults(fleet: Fleet, instance: Instance, server: Server, pools: Iterable[str]) -> Iterator[tuple[str, str]]:
    pool = fleet.pools.get(instance.pool or "")
    if pool:
        if instance.tier == "free" and pool.free is None:
            yield "tier", f"pool {instance.pool} has no free tier. Add pools.{instance.pool}.free, or drop this."
        for name in (name for name in server.resources if name not in pool.resource_names):
            hint = suggest(name, pool.resource_names, "resources")
            yield f"resources.{name}", f"is no resource of pool {instance.pool}. {hint}"
    elif instance.pool is None and instance.tier == "free":
        yield "tier", "needs a pool."
    elif instance.pool is not None and instance.pool not in pools:
        yield "pool", f'there is no pool "{instance.pool}". {suggest(instance.pool, pools, "pools")}'


def _instance_faults(
    fleet: Fleet, name: str, server: Server, written: Mapping[str, Iterable[str]]
) -> Iterator[tuple[str, str]]:
    instance, path, skus = fleet.instances[name], f"instances.{name}", written["skus"]
    if instance.spread and instance.spread not in (levels := fleet.facility.all_levels):
        yield f"{path}.spread", f'"{instance.spread}" is no level. {suggest(instance.spread, levels, "levels")}'
    if instance.state != "absent":
        yield from ((child(path, at), why) for at, why in _pool_faults(fleet, instance, server, written["pools"]))
    if instance.sku in fleet.skus:
        for fault, problem in server_faults(server):
            yield fault_path(fleet, name, fault), problem
    elif instance.state == "absent":
        return
    elif instance.sku is None:
        yield f"{path}.sku", "is required."
    elif instance.sku not in skus:
        yield f"{path}.sku", f'there is no SKU "{instance.sku}". {suggest(instance.sku, skus, "SKUs")}'


def fault_path(fleet: Fleet, name: str, path: str) -> str:
    """Where in the spec a key of the instance's servers was written."""
    instance = fleet.instances[name]
    return child(f"instances.{name}" if is_instances_own(path, instance) else f"skus.{instance.sku}", path)


def _gateway_faults(fleet: Fleet) -> Iterator[tuple[str, str]]:
    """A name that leads nowhere is a slip, which would otherwise show only as a client's 404."""
    if fleet.gateway is None or fleet.gateway.state == "absent":
        return
    served = (it for sku in fleet.skus.values() for it in ENGINES.get(sku.engine, Engine()).served_models(sku))
    models = {plain_name(it): it for it in served}
    for name, route in fleet.gateway.routes.items():
        targets = [*(("to", it) for it in route.targets(name)), ("fallback", route.fallback)]
        for part, model in (it for it in targets if it[1] and plain_name(it[1]) not in models):
            hint = suggest(model, models.values(), "models")
            yield f"gateway.routes.{name}.{part}", f'no SKU has the model "{model}". {hint}'
    names = {**models, **{plain_name(it): it for it in fleet.gateway.routes}}
    for name, it in fleet.gateway.keys.items():
        for model in (model for model in it.models or () if plain_name(model) not in names):
            hint = suggest(model, names.values(), "names")
            yield f"gateway.keys.{name}.models", f'there is no model or route "{model}". {hint}'


def _known_labels(fleet: Fleet, instance: Instance) -> dict[str | None, str]:
    """What the spec alone tells of any node that the instance may run on. Its name is under None."""
    pinned = [(None, instance.node), *fleet.facility.labels.get(instance.node, {}).items()] if instance.node else []
    return dict([*pinned, *instance.selector.items()])


def _differ(one: Mapping[str | None, str], other: Mapping[str | None, str]) -> bool:
    return any(other.get(label, value) != value for label, value in one.items())


def _fleet_faults(fleet: Fleet, spec: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not fleet.name:
        yield "name", "is required: it is the owner written on everything that this fleet creates."
    if sum(instance.replicas for instance in fleet.instances.values()) > MOST_SERVERS:
        yield "instances", f"asks for more than the limit of {MOST_SERVERS} servers."
        return
    # Also those that could not be read: their own faults are enough.
    written = {
        part: dict.fromkeys(map(str, spec[part])) if isinstance(spec.get(part), Mapping) else {}
        for part in ("skus", "pools")
    }
    for name, sku in fleet.skus.items():  # also one that no instance runs
        if sku.engine not in ENGINES:
            yield from ((f"skus.{name}.{at}", why) for at, why in engine_faults(combine(name, name, sku, Instance())))
    servers = {name: first_server(fleet, name) for name in fleet.instances}
    for name, server in servers.items():
        yield from _instance_faults(fleet, name, server, written)
    labels = {server.name: _known_labels(fleet, fleet.instances[name]) for name, server in servers.items()}
    for server, problem in source_conflicts(servers.values(), lambda a, b: _differ(labels[a.name], labels[b.name])):
        yield f"skus.{server.sku}.models", problem
    yield from price_faults(fleet)
    if written["skus"].keys() == fleet.skus.keys():
        yield from _gateway_faults(fleet)


def _check_size(spec: dict[str, Any]) -> None:
    """Before anything is read: with YAML's aliases a short file can stand for an endless spec."""
    level: list[Any] = [spec]
    values = 0
    for __ in range(DEEPEST):
        values += sum(map(len, level))
        if values > MOST_VALUES:
            raise SpecError([("gpufleet", f"has more than the limit of {MOST_VALUES} values.")])
        inner = (it for outer in level for it in (outer.values() if isinstance(outer, dict) else outer))
        level = [it for it in inner if isinstance(it, (dict, list))]
    if level:
        raise SpecError([("gpufleet", f"is nested deeper than the limit of {DEEPEST} levels.")])


def _implausible(value: Any, path: str, is_size: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            if name not in _FREE_TEXT:
                sized = name in ("memory", "disk", "size") or (is_size and name in ("min", "max", "total"))
                yield from _implausible(item, child(path, name), sized)
    elif isinstance(value, (list, tuple)):
        for at, item in enumerate(value):
            yield from _implausible(item, f"{path}[{at}]", False)
    elif is_size and str(value).strip().replace(".", "", 1).isdecimal() and 0 < float(value) <= _MOST_GIB_OF_A_CARD:
        yield f"{path}: {float(value):g} is {float(value):g} MiB. Did you mean {float(value):g}GiB? Write the unit."


def _doubts(spec: Mapping[str, Any]) -> Iterator[str]:
    """A bare number is MiB, and a small one was meant as GiB."""
    for part in ("skus", "instances", "pools"):
        for name, written in (spec.get(part) or {}).items():
            yield from _implausible(written, f"{part}.{name}", False)


def misplaced(spec: Any, variables: Mapping[str, Any], *keys: str) -> list[tuple[str, str]]:
    """Keys that are indented too little, and so stand beside the spec."""
    inside = spec if isinstance(spec, Mapping) else {}
    return [
        (name, f"is beside gpufleet, where nothing reads it. Indent it under gpufleet, or give that `{name}: {{}}`.")
        for name in keys
        if name in variables and inside.get(name) is None and isinstance(variables[name], Mapping)
    ]


def read_fleet(spec: Any) -> Fleet:
    if not isinstance(spec, Mapping):
        raise SpecError([("gpufleet", "expected a mapping with name, skus and instances.")])
    _check_size(dict(spec))
    faults: Faults = []
    fleet: Fleet = attempt(Record(Fleet), spec, "", faults)
    faults = unechoed(faults, _fleet_faults(fleet, spec))
    if faults:
        raise SpecError(faults)
    return evolve(fleet, doubts=tuple(_doubts(spec)))


def read_nodes(facts: Any) -> tuple[Node, ...]:
    nodes: tuple[Node, ...] = read_with(ListOf(Record(Node, lenient=True), MOST_ITEMS), facts, "nodes")
    repeated = [name for name, times in Counter(node.name for node in nodes).items() if times > 1]
    if repeated:
        raise SpecError([("nodes", f'"{name}" is listed twice.') for name in repeated])
    return nodes
