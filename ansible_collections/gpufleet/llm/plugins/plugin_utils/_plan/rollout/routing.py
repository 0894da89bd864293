"""What each gateway routes to, as the fleet is and as a rollout changes it."""

from __future__ import annotations

import ipaddress
from collections.abc import Collection, Iterator, Mapping

from ....module_utils._model.allocation import Allocation
from ....module_utils._model.facts import Node, Workload
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.gateway import Gateway, Route
from ....module_utils._model.instance import split_replica
from ....module_utils._model.schema import evolve
from ....module_utils._model.server import Server
from .waves import Where


def gateways_of(fleet: Fleet, nodes: Mapping[str, Node]) -> dict[str, Gateway]:
    return {node.name: it for node in nodes.values() for it in node.gateways if it.owner == fleet.name}


def _seen_from(gateway: Node, node: Node, address: str) -> str | None:
    """None for an address that only its own node reaches."""
    ip = ipaddress.ip_address(address)
    beside = gateway.name == node.name or (node.network_id is not None and node.network_id == gateway.network_id)
    if ip.is_unspecified:
        return ("127.0.0.1" if ip.version == 4 else "::1") if beside else node.addresses.get("outside")
    return address if beside or not (ip.is_loopback or address == node.addresses.get("docker")) else None


def address_on(node: Node, server: Server) -> str | None:
    return node.addresses.get(server.bind) if server.bind in ("docker", "private") else server.bind


class Router:
    """The servers that take requests, by where they run. The addresses are their own until `routes` is asked."""

    def __init__(self, fleet: Fleet, nodes: Mapping[str, Node]) -> None:
        self.fleet, self.nodes, self.gateways = fleet, nodes, gateways_of(fleet, nodes)
        self.serving: dict[Where, Route] = {}
        for node in nodes.values() if self.gateways else ():
            for it in (it for it in node.instances if it.owner == fleet.name and node.reachable):
                if it.address and it.port and it.status != "stopped":
                    self.serving[node.name, it.name] = self._route(node, it, it.address, it.port)

    def _route(self, node: Node, workload: Workload, address: str, port: int) -> Route:
        return Route(workload.name, node.name, address, port, workload.engine or "ollama", workload.models)

    def arrive(self, server: Server, allocation: Allocation) -> None:
        node, where = self.nodes[allocation.node], (allocation.node, server.name)
        self.serving.pop(where, None)
        address = address_on(node, server)
        if server.state == "started" and address and allocation.port:
            models = tuple(model.name for model in server.models)
            self.serving[where] = Route(server.name, node.name, address, allocation.port, server.engine, models)

    def depart(self, where: Where) -> None:
        self.serving.pop(where, None)

    def _api_key(self, name: str) -> str | None:
        instance = self.fleet.instances.get(split_replica(name)[0])
        sku = self.fleet.skus.get(instance.sku or "") if instance else None
        return sku.api_key if sku else None

    def routes(self, gateway: str, draining: Collection[Where] = ()) -> tuple[Route, ...]:
        """What it has for a node that could not be read stays."""
        hidden = {node.name for node in self.nodes.values() if not node.reachable}
        routes = [route for route in self.gateways[gateway].routes if route.node in hidden]
        for where, route in self.serving.items():
            if address := _seen_from(self.nodes[gateway], self.nodes[route.node], route.address):
                routes.append(evolve(route, address=address, draining=where in draining))
        keyed = (evolve(route, api_key=self._api_key(route.name)) for route in routes)
        return tuple(sorted(keyed, key=lambda route: (split_replica(route.name), route.node)))

    def _reaches(self, node: Node, address: str | None) -> bool:
        return address is not None and any(_seen_from(self.nodes[it], node, address) for it in self.gateways)

    def is_routed(self, where: Where) -> bool:
        return where in self.serving and self._reaches(self.nodes[where[0]], self.serving[where].address)

    def would_reach(self, server: Server, node: Node) -> bool:
        return self._reaches(node, address_on(node, server))

    def notes(self) -> Iterator[str]:
        for where, route in self.serving.items():
            if not self.is_routed(where):
                yield (
                    f"No gateway reaches {route.name}, which listens on {route.address} of {route.node}. "
                    "Give it bind: private, and allow_from with the gateway's address."
                )
