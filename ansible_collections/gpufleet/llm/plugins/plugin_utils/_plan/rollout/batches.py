"""A plan as the orders that each node gets in each round trip."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....module_utils._model.facts import Node
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.instance import replica_name, split_replica
from ....module_utils._model.orders import Orders
from ....module_utils._model.schema import evolve, plain
from ....module_utils._model.server import Server, Sku, combine
from ..plan import Plan
from ..requests.reading import first_server
from .routing import Router
from .waves import Wave, Where

Batch = dict[str, Orders]
_FOR_HOSTS = ("HF_ENDPOINT", "HF_TOKEN", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def estimated(fleet: Fleet) -> list[Server]:
    """One server of each instance that leaves a size to the memory estimate."""
    servers = (first_server(fleet, name) for name, instance in fleet.instances.items() if instance.replicas)
    return [server for server in servers if server.is_estimated]


def questions(fleet: Fleet) -> dict[str, Any]:
    """The arguments of the `facts` operation. They hold secrets: a hub may want a token."""
    skus = []
    for server in estimated(fleet):
        # Every node is asked, so only what reaches a model's host goes along.
        env, secret_env = (
            {name: it[name] for name in _FOR_HOSTS if name in it} for it in (server.env, server.secret_env)
        )
        sku = Sku(
            engine=server.engine, models=server.models, models_dir=server.models_dir, env=env, secret_env=secret_env
        )
        skus.append(plain(sku, secrets=True))
    return {"estimate": list({repr(sku): sku for sku in skus}.values())}


def _removal(fleet: Fleet, name: str) -> Server:
    instance = fleet.instances.get(split_replica(name)[0])
    if instance is None or not instance.purge:
        return Server(name=name, state="absent")
    # The models to purge are known from the SKU even when the server went in an earlier run.
    return replace(combine(name, instance.sku, fleet.skus.get(instance.sku or "", Sku()), instance), require_gpu=None)


def routing_batch(fleet: Fleet, nodes: Mapping[str, Node]) -> Batch:
    """Points every gateway at the servers as they are. A rollout that failed ends with this, on new facts."""
    router = Router(fleet, nodes)
    return {name: Orders(owner=fleet.name, routes=router.routes(name)) for name in router.gateways}


class _Itinerary:
    def __init__(self, plan: Plan, *, at_once: bool) -> None:
        self.plan, self.surging = plan, frozenset() if at_once else plan.surging
        self.router = Router(plan.fleet, plan.nodes)
        self.batches: list[Batch] = []
        self.routed = {name: None if it.drift else it.routes for name, it in self.router.gateways.items()}

    def route(self, draining: Collection[Where] = (), *, wait: bool = False) -> None:
        """With `wait`, also a gateway that has these routes already is visited, for its requests to end."""
        batch = {}
        for name, had in self.routed.items():
            routes = self.router.routes(name, draining)
            self.routed[name] = tuple(evolve(route, api_key=None) for route in routes)
            if wait or self.routed[name] != had:
                batch[name] = Orders(owner=self.plan.fleet.name, routes=routes)
        if batch:
            self.batches.append(batch)

    def visit(self, servers: Sequence[Where], also: Collection[str] = (), *, clean: bool = False) -> None:
        names: dict[str, list[str]] = defaultdict(list, {node: [] for node in sorted(also)})
        for node, name in servers:
            names[node].append(name)
        if names:
            self.batches.append({node: self._orders(node, here, clean=clean) for node, here in names.items()})

    def _orders(self, node: str, names: list[str], *, clean: bool) -> Orders:
        plan = self.plan
        allocated = {
            name: allocation for name in names if (allocation := plan.allocations.get(name)) and allocation.node == node
        }
        return Orders(
            owner=plan.fleet.name,
            instances=tuple(plan.requests[it].server if it in allocated else _removal(plan.fleet, it) for it in names),
            clean=clean,
            allocations=allocated,
            planned_cards={
                name: tuple(binding.id for binding in allocation.devices) for name, allocation in allocated.items()
            },
            planned_ports={
                name: allocation.port
                for name, allocation in allocated.items()
                if allocation.port and self._needs_port(name)
            },
            surge=tuple(name for name in allocated if name in self.surging),
        )

    def _needs_port(self, name: str) -> bool:
        """Whether the node must keep to the planned port: a gateway is told of it, or its range may be tight."""
        return bool(self.routed) or self.plan.requests[name].server.port is not None

    def record(self, changes: Sequence[Where]) -> None:
        for node, name in changes:
            allocation = self.plan.allocations.get(name)
            if allocation and allocation.node == node:
                self.router.arrive(self.plan.requests[name].server, allocation)
            else:
                self.router.depart((node, name))

    def roll(self, wave: Wave, rechecked: Sequence[Where], *, wait: bool) -> None:
        """Close what stops, change it, open what is new and close what it succeeds, and remove that."""
        plan = self.plan
        stopping = (it for it in wave.changes if it[1] in plan.disruptive or it[1] not in plan.allocations)
        closed = {it for it in stopping if it[1] not in self.surging and it in self.router.serving}
        self.route(closed, wait=wait or bool(closed))
        self.visit([*wave.changes, *rechecked])
        self.record(wave.changes)
        retiring = {node for node, name in wave.changes if name in self.surging}
        self.route(set(wave.departures), wait=bool(wave.departures or retiring))
        self.visit(wave.departures, retiring)
        self.record(wave.departures)


def batches_of(plan: Plan, *, at_once: bool = False) -> list[Batch]:
    """`at_once` is for a dry run, in which a later wave would not find what an earlier one frees."""
    fleet, reachable = plan.fleet, [node.name for node in plan.nodes.values() if node.reachable]
    everything = [where for wave in plan.waves for where in (*wave.changes, *wave.departures)]
    changing = set(everything)
    # The node rechecks even those that the plan leaves alone.
    rechecked = [
        (allocation.node, name)
        for name, allocation in plan.allocations.items()
        if (allocation.node, name) not in changing
    ]
    purged = [
        (node, replica_name(name, number))
        for name, instance in fleet.instances.items()
        for number in range(1, instance.replicas + 1 if instance.purge else 0)
        for node in reachable
    ]
    purged = [where for where in purged if where not in changing and where[1] not in plan.refused]
    clean = fleet.clean and not plan.unplaced
    itinerary = _Itinerary(plan, at_once=at_once)
    if at_once:
        itinerary.visit([*everything, *rechecked, *purged], reachable if clean else (), clean=clean)
        itinerary.record(everything)
    else:
        # A run that was killed may have left a predecessor, which the first visit removes.
        left_over = any(replica.workload.pending_port for replica in plan.current.values())
        for at, wave in enumerate(plan.waves or [Wave()]):
            itinerary.roll(wave, () if at else rechecked, wait=left_over and not at)
        itinerary.visit(purged, reachable if clean else (), clean=clean)
    itinerary.route()
    return itinerary.batches


def changes_in_words(plan: Plan, batches: Sequence[Batch]) -> list[str]:
    routed = {name for batch in batches for name, orders in batch.items() if orders.routes is not None}
    return [*map(str, plan.steps), *(f"set the routes of the gateway on {name}" for name in sorted(routed))]
