"""What one node is told to do, and what that comes to, given what runs there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._model.cards import CARD_ID
from .._model.errors import SpecError
from .._model.facts import Holder, Node
from .._model.fleet import split_replica
from .._model.kinds import NAME
from .._model.schema import MOST_ITEMS, REQUIRED, Faults, Flag, ListOf, MapOf, Record, Text, attempt, child, evolve, key
from .._model.server import Server
from .demands import Demand, server_faults, source_conflicts, unechoed
from .handover import Change, Group, order_changes
from .room import Seat, seat_of
from .seating import seat_on_node
from .steps import Step, protected, renews, steps_for


@dataclass(frozen=True)
class Orders:
    owner: str = key(NAME, "The fleet's name. A server is known by its owner and its name.", REQUIRED)
    instances: tuple[Server, ...] = key(ListOf(Record(Server), MOST_ITEMS), "The servers to converge.", ())
    prune: bool = key(Flag(), "Remove this owner's other servers from the node.", False)
    clean: bool = key(Flag(), "Delete the models that gpufleet fetched and that no server of the node has.", False)
    planned_cards: Mapping[str, tuple[str, ...]] = key(
        MapOf(ListOf(CARD_ID)), "By server, the cards that a plan chose. They are taken if they are still free.", {}
    )
    token: str | None = key(Text(), "Written on what is made or adopted; a removal touches only what bears it.")


@dataclass(frozen=True)
class Intent:
    """What is to become of one server."""

    server: Server
    old: Holder | None
    seat: Seat | None  # None for a removal
    steps: tuple[Step, ...]
    renews: bool  # it needs a new generation


@dataclass(frozen=True)
class Decision:
    intents: Mapping[str, Intent]
    refused: Mapping[str, str]
    groups: tuple[Group, ...]


def read_orders(data: Any) -> Orders:
    faults: Faults = []
    orders: Orders | None = attempt(Record(Orders), data, "", faults)
    servers = orders.instances if orders else ()
    paths = {server.name: f"instances[{at}]" for at, server in enumerate(servers)}
    more = [(child(paths[server.name], at), problem) for server in servers for at, problem in server_faults(server)]
    more += [(child(paths[server.name], "models"), problem) for server, problem in source_conflicts(servers)]
    times = Counter(server.name for server in servers)
    more += [(child(paths[name], "name"), f'"{name}" is listed twice.') for name in times if times[name] > 1]
    faults = unechoed(faults, more)
    if faults or orders is None:
        raise SpecError(faults)
    return orders


def _demands(servers: Sequence[Server], node: Node, refused: dict[str, str]) -> list[Demand]:
    """Adds to `refused` those whose size cannot be estimated."""
    demands = []
    for server in servers:
        if any(request.is_estimated for request in server.requests):
            from .sizing import sized  # large, and most servers have no use for it

            try:
                demands.append(sized(Demand(server), [node]))
            except SpecError as error:
                refused[server.name] = str(error)
        else:
            demands.append(Demand(server))
    return demands


def decide(owner: str, servers: Sequence[Server], planned_cards: Mapping[str, tuple[str, ...]], node: Node) -> Decision:
    here = {holder.name: holder for holder in node.instances if holder.owner == owner}
    intents = {}
    refused: dict[str, str] = {}
    for server in (server for server in servers if server.state == "absent"):
        old = here.get(server.name)
        if old and old.protect:
            refused[server.name] = protected(server.name)
        elif old:
            intents[server.name] = Intent(server, old, None, (Step("remove", server.name, node.name),), False)

    demands = _demands([it for it in servers if it.state != "absent"], node, refused)
    demands = [evolve(it, planned_cards=planned_cards.get(it.name, ())) for it in demands]
    seating = seat_on_node(owner, demands, node, {(node.name, name) for name in intents})
    refused.update(sorted(seating.unplaced.items()))
    for name, seat in seating.seats.items():
        old, server = here.get(name), seating.chosen[name].server
        is_new = old is None or renews(owner, server, old, seat)
        intents[name] = Intent(server, old, seat, tuple(steps_for(owner, server, old, seat)), is_new)

    changes = [
        Change(name, seat_of(node, it.old) if it.old else None, it.seat) for name, it in intents.items() if it.steps
    ]
    ordered = dict(sorted(intents.items(), key=lambda item: split_replica(item[0])))
    return Decision(ordered, refused, tuple(order_changes(node, changes)))
