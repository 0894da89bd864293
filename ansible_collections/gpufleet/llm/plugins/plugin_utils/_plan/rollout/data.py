"""What a rollout fetches, and what it deletes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._allocate.retention import Retention, data_keys, left_to, model_keys, with_volumes
from ....module_utils._model.instance import replica_name, split_replica
from ....module_utils._model.requests import Model
from ....module_utils._model.schema import evolve
from ....module_utils._model.server import Server, fetch_key
from ....module_utils._model.staging import COMMIT
from ....module_utils._model.stored import Stored
from ..plan import Plan
from ..requests.reading import first_server


class Fetch(NamedTuple):
    node: str
    server: Server  # the first that needs it
    model: Model

    @property
    def key(self) -> str:
        return fetch_key(self.server, self.model)


def fetches(plan: Plan) -> list[Fetch]:
    """In the order of the waves."""
    lacking = {name: set(node.lacking) for name, node in plan.nodes.items() if node.lacking}
    found: dict[tuple[str, str], Fetch] = {}
    for node, name in (it for wave in plan.waves for it in wave.changes if it[0] in lacking and plan.is_allocated(it)):
        for fetch in (Fetch(node, plan.requests[name].server, it) for it in plan.requests[name].server.models):
            if fetch.key in lacking[node]:
                found.setdefault((node, fetch.key), fetch)
    return list(found.values())


def _purged(plan: Plan) -> Iterator[Server]:
    """The SKU tells the models even when the servers went in an earlier run, or never were."""
    fleet, staying = plan.fleet, {split_replica(name)[0] for name in plan.refused}
    purged = [name for name, it in fleet.instances.items() if it.is_purged and name not in staying]
    if not purged:
        return
    past = {step.instance for step in plan.steps if step.action == "remove"}
    if all(node.reachable for node in plan.nodes.values()):  # another could hide a protected server
        past |= with_volumes(fleet.name, (it for node in plan.nodes.values() for it in node.stored))
    for instance in purged:
        names = {replica_name(instance, number + 1) for number in range(fleet.instances[instance].replicas or 1)}
        names.update(name for name in past if split_replica(name)[0] == instance)
        yield from (evolve(first_server(fleet, instance), name=name) for name in names)


def unwanted_data(plan: Plan) -> list[tuple[str, Stored]]:
    """What the fleet lets go of, each with its node. What a declared instance names is kept on every node."""
    fleet, owner = plan.fleet, plan.fleet.name
    purged = {key for server in _purged(plan) for key in data_keys(owner, server)}
    clean = fleet.clean and not plan.unplaced
    if not purged and not clean:
        return []
    declared = (first_server(fleet, name) for name, it in fleet.instances.items() if it.wants_data)
    wanted = {key for server in declared for key in data_keys(owner, server)}
    leaving: dict[str, set[str]] = defaultdict(set)
    refetched: dict[str, set[str]] = defaultdict(set)
    for node, name in (it for wave in plan.waves for it in (*wave.changes, *wave.departures)):
        if not plan.is_allocated((node, name)) or name in plan.disruptive or name not in plan.current:
            leaving[node].add(f"{owner}/{name}")
    recovered: dict[str, set[str]] = defaultdict(set)
    for node, name in plan.unfinished:
        recovered[node].add(f"{owner}/{name}")
    for fetch in fetches(plan):
        refetched[fetch.node] |= model_keys(fetch.server, fetch.model)
    placed: dict[str, set[str]] = defaultdict(set)
    for name, given in plan.placed:
        placed[given.node] |= data_keys(owner, plan.requests[name].server)
    back = {
        name: {f"{it.owner}/{it.name}" for it in node.instances if it.predecessor} for name, node in plan.nodes.items()
    }
    for node, name in (where for phase, it in plan.resumed if phase == COMMIT for where in it.servers):
        back[node].add(f"{owner}/{name}")
    rules = {
        it: Retention(owner, clean, purged, leaving[it], wanted, refetched[it], placed[it], recovered[it], back[it])
        for it in plan.nodes
    }
    return [(name, it) for name, node in plan.nodes.items() for it in rules[name].unwanted(node.stored)]


def deletions(plan: Plan) -> list[tuple[str, Stored]]:
    return [(node, it) for node, it in unwanted_data(plan) if not left_to(plan.fleet.name, it)]
