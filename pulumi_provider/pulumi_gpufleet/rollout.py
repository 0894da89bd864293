"""A fleet's plan and rollout over many nodes. The plan decides everything; this carries it out."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.fleet import Fleet
from ansible_collections.gpufleet.llm.plugins.module_utils._model.orders import Orders
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.local_shapes import with_local_shapes
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.plan import Plan, make_plan
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_nodes
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout.batches import (
    batches_of,
    changes_in_words,
    questions,
    routing_batch,
)
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout.routing import gateways_of

from . import copies
from .inputs import NodeInputs
from .presence import AwayError, call_node
from .transport import say

T = TypeVar("T")
Nodes = Mapping[str, NodeInputs]
NODES_AT_ONCE = 32


def on_each(names: Iterable[str], work: Callable[[str], T]) -> tuple[dict[str, T], dict[str, GpufleetError]]:
    """By node, the results and the errors."""
    results, errors = {}, {}
    with ThreadPoolExecutor(NODES_AT_ONCE) as pool:
        for name, future in [(name, pool.submit(work, name)) for name in names]:
            try:
                results[name] = future.result()
            except GpufleetError as error:
                errors[name] = error
    return results, errors


@dataclass(frozen=True)
class Survey:
    plan: Plan
    unread: Mapping[str, GpufleetError]

    @property
    def reached(self) -> list[str]:
        return [name for name, node in self.plan.nodes.items() if node.reachable]

    @property
    def away(self) -> dict[str, AwayError]:
        return {name: error for name, error in self.unread.items() if isinstance(error, AwayError)}

    @property
    def failures(self) -> list[str]:
        """Why nodes that should run could not be read."""
        return [
            str(error) for name, error in self.unread.items() if not (name in self.away and self.away[name].declared)
        ]


def survey(fleet: Fleet, nodes: Nodes) -> Survey:
    asked = questions(fleet)
    facts, unread = on_each(nodes, lambda name: call_node(nodes[name], "facts", asked)["facts"])
    gone = {name for name, it in unread.items() if isinstance(it, AwayError) and it.declared and it.status == "absent"}
    silent = [{"name": name, "reachable": False, "labels": nodes[name].labels} for name in unread if name not in gone]
    read = with_local_shapes(fleet, read_nodes([*facts.values(), *silent]))
    return Survey(make_plan(fleet, read, time.time()), unread)


def _converge(node: NodeInputs, orders: Orders) -> dict[str, Any]:
    answer = call_node(node, "converge", plain(orders, secrets=True))
    for line in answer["summary"]:
        say(line)
    return answer


def _send_batch(nodes: Nodes, batch: Mapping[str, Orders]) -> list[str]:
    """Returns the errors."""
    return list(map(str, on_each(batch, lambda name: _converge(nodes[name], batch[name]))[1].values()))


def reroute(fleet: Fleet, nodes: Nodes) -> list[str]:
    """Points the gateways at the servers as they are now. Returns the errors."""
    return _send_batch(nodes, routing_batch(fleet, survey(fleet, nodes).plan.nodes))


def changes_of(plan: Plan) -> list[str]:
    return changes_in_words(plan, batches_of(plan))


def roll_out(plan: Plan, nodes: Nodes, token: str | None = None) -> list[str]:
    """Returns the errors. The first trip that has one halts the later ones."""
    batches = [{name: replace(orders, token=token) for name, orders in batch.items()} for batch in batches_of(plan)]

    def upload(name: str) -> None:
        copies.send_for(nodes[name], (server for batch in batches if name in batch for server in batch[name].instances))

    if errors := list(map(str, on_each(nodes, upload)[1].values())):
        return errors
    for at, batch in enumerate(batches):
        if errors := _send_batch(nodes, batch):
            errors += reroute(plan.fleet, nodes) if gateways_of(plan.fleet, plan.nodes) else []
            left = (it.name for later in batches[at + 1 :] for orders in later.values() for it in orders.instances)
            return [*errors, *(f"{name} was not changed: an earlier wave failed." for name in dict.fromkeys(left))]
    return []
