"""The servers that a fleet asks for, sized by the memory estimate and admitted by their pools."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ....module_utils._allocate.allocator import replicas_of
from ....module_utils._allocate.requests import NodeSelector, PlacementRequest, vendors_of_unknown_runtimes, wary
from ....module_utils._allocate.sizing import as_running, or_as_running, sized
from ....module_utils._model.errors import SpecError
from ....module_utils._model.facts import Node, Workload
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.instance import replica_name
from ....module_utils._model.pools import Pool
from ....module_utils._model.schema import Faults, evolve
from .admission import NotAdmittedError, admit
from .reading import fault_path, first_server


@dataclass(frozen=True)
class Asked:
    requests: list[PlacementRequest]
    refused: list[tuple[PlacementRequest, str]]


def _admitted(request: PlacementRequest, pool: Pool) -> PlacementRequest:
    """More cards than the pool allows are no fallback."""
    first, others = admit(request, pool), []
    for variant in request.fallbacks:
        try:
            others.append(admit(variant, pool))
        except NotAdmittedError:
            break
    return evolve(first, fallbacks=tuple(others))


def _or_as_running(
    request: PlacementRequest,
    declared: PlacementRequest,
    copies: Sequence[Workload],
    nodes: Sequence[Node],
    pool: Pool | None,
) -> PlacementRequest:
    for old in copies:
        with contextlib.suppress(NotAdmittedError):
            ways = [admit(it, pool) if pool else it for it in as_running(declared.named(request.name), old, nodes)]
            request = or_as_running(request, ways, old)
    return request


def ask(fleet: Fleet, nodes: Sequence[Node]) -> Asked:
    """Every replica that should exist. Raises SpecError for sizes that can be neither read nor estimated."""
    asked = Asked([], [])
    faults: Faults = []
    vendors = vendors_of_unknown_runtimes(nodes)
    running = defaultdict(list)
    for replica in replicas_of(fleet.name, nodes):
        running[replica.workload.name].append(replica.workload)
    for name, rules in fleet.instances.items():
        if rules.state == "absent" or not rules.replicas:
            continue
        pool = fleet.pools.get(rules.pool or "")
        labels = {*rules.selector.items(), *pool.selector.items()} if pool else rules.selector.items()
        declared = PlacementRequest(first_server(fleet, name), rules, NodeSelector(rules.node, tuple(sorted(labels))))
        first, why = declared, None
        try:
            if first.server.is_estimated:
                first = sized(first, nodes)
            first = wary(_admitted(first, pool) if pool else first, vendors)
        except SpecError as error:
            faults += [(fault_path(fleet, name, path), problem) for path, problem in error.faults]
        except NotAdmittedError as error:
            why = str(error)
        replicas = [first, *(first.named(replica_name(name, number)) for number in range(2, rules.replicas + 1))]
        if why:
            asked.refused.extend((request, why) for request in replicas)
        elif declared.server.is_estimated and not faults:
            asked.requests.extend(_or_as_running(it, declared, running[it.name], nodes, pool) for it in replicas)
        else:
            asked.requests.extend(replicas)
    if faults:
        raise SpecError(sorted(faults))
    return asked
