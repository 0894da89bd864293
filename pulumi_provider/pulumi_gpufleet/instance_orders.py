"""What an Instance tells its node: to converge, or to hand its servers and models over to another owner."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.requests import source_conflicts
from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.retention import data_keys, owner_of, with_volumes
from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.instance import split_replica
from ansible_collections.gpufleet.llm.plugins.module_utils._model.orders import Read
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import Server
from ansible_collections.gpufleet.llm.plugins.module_utils._model.stored import Stored
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.transport import NodeError

from .inputs import InstanceInputs
from .presence import call_node, send

Described = list[Mapping[str, Any]]


def _stored(inputs: InstanceInputs) -> Sequence[Stored]:
    facts = send(inputs.node, Read(skus=(replace(inputs.sku, name=None),))).facts
    return facts.stored if facts else ()


def _all_replicas(inputs: InstanceInputs) -> list[Server]:
    """Also those that have left volumes on the node, and the first, which names the models even if it never ran."""
    volumes = map(split_replica, with_volumes(inputs.owner, _stored(inputs)))
    past = (number for name, number in volumes if name == inputs.name and number)
    return [inputs.replica(number) for number in sorted({1, *range(1, inputs.replicas + 1), *past})]


def orders_for(inputs: InstanceInputs, token: str | None) -> dict[str, Any]:
    """Pruning by token also finds the replicas that a failed update has left out of state."""
    orders, is_absent = {"owner": inputs.owner, "token": token, "prune": bool(token)}, inputs.state == "absent"
    if not inputs.replicas and not is_absent:
        return {**orders, "idle": plain(_all_replicas(inputs))}
    servers = _all_replicas(inputs) if is_absent and (inputs.purge or not inputs.replicas) else inputs.servers
    return {**orders, "instances": plain(servers, secrets=True)}


def converge(inputs: InstanceInputs, token: str) -> Described:
    found: Described = call_node(inputs.node, "converge", orders_for(inputs, token))["instances"]
    return found


def remove(inputs: InstanceInputs, token: str, names: Iterable[str]) -> None:
    """Only these servers, and none of their data."""
    servers = [Server(name=name, state="absent") for name in names]
    call_node(inputs.node, "converge", {"owner": inputs.owner, "token": token, "instances": plain(servers)})


def _kept(inputs: InstanceInputs, owner: str) -> set[str]:
    """The ids of its models that this owner keeps."""
    keys = data_keys(inputs.owner, inputs.replica(1))
    models = (it for it in _stored(inputs) if it.kind != "volume" and not keys.isdisjoint(it.keys))
    return {it.id for it in models if owner in map(owner_of, it.kept_by)}


def _leave(inputs: InstanceInputs, ids: Collection[str], heir: str | None = None) -> None:
    call_node(inputs.node, "converge", {"owner": inputs.owner, "leaves": sorted(ids), "heir": heir})


def _gone(inputs: InstanceInputs) -> InstanceInputs:
    return replace(inputs, state="absent", purge=False)


def _fits(inputs: InstanceInputs, servers: Sequence[Server]) -> bool:
    try:
        call_node(
            inputs.node, "converge", {"owner": inputs.owner, "instances": plain(servers, secrets=True)}, check=True
        )
    except GpufleetError:
        return False
    return True


def _needs_the_room_of(old: InstanceInputs, new: InstanceInputs) -> bool:
    """Whether the new servers can run only once the old ones are gone. If they cannot even then, the old ones stay."""
    if _fits(new, new.servers):
        return False
    leaving = [Server(name=it.name, state="absent") for it in old.servers if old.name != new.name]
    return _fits(replace(new, owner=old.owner), [*leaving, *new.servers])


def hand_over(old: InstanceInputs, new: InstanceInputs, token: str) -> Described:
    """Where the old servers have to go first, a failure brings them back."""
    old = replace(old, node=new.node)
    if any(source_conflicts([old.replica(1), new.replica(1)])):  # only its keeper may give a model another source
        old = replace(new, owner=old.owner)
        converge(old, token)
    had, makes_way = _kept(new, new.owner), _needs_the_room_of(old, new)
    if makes_way:
        converge(_gone(old), token)
    try:
        found = converge(new, token)
    except NodeError:
        converge(_gone(new), token)
        if makes_way:
            converge(old, token)
        _leave(new, _kept(new, old.owner) - had)
        raise
    converge(_gone(old), token)
    _leave(old, _kept(new, new.owner), new.owner)
    return found
