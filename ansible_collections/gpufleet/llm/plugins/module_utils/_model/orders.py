"""What a node is told to do, and what it answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .allocation import Allocation
from .cards import CARD_ID
from .gateway import ROUTES, Route
from .kinds import NAME
from .schema import MOST_ITEMS, REQUIRED, Flag, Integer, ListOf, MapOf, Record, Text, key
from .server import Server, Sku

SKUS = ListOf(Record(Sku), MOST_ITEMS)


@dataclass(frozen=True)
class Read:
    """Asks for a node's facts."""

    estimate: tuple[Sku, ...] = key(
        SKUS, "SKUs whose models' headers to read, for the memory estimate. This may reach a registry or a hub.", ()
    )
    skus: tuple[Sku, ...] = key(SKUS, "SKUs that may be placed here, to learn which of their models are lacking.", ())


@dataclass(frozen=True)
class Measure:
    """Asks how large the downloads of these models are."""

    skus: tuple[Sku, ...] = key(SKUS, "Each with the models to look up.", ())


@dataclass(frozen=True)
class Orders:
    owner: str = key(NAME, "The fleet's name. A server is known by its owner and its name.", REQUIRED)
    instances: tuple[Server, ...] = key(ListOf(Record(Server), MOST_ITEMS), "The servers to converge.", ())
    prune: bool = key(Flag(), "Remove this owner's other servers from the node.", False)
    clean: bool = key(Flag(), "Delete the models that gpufleet fetched and that no server of the node has.", False)
    allocations: Mapping[str, Allocation] = key(
        MapOf(Record(Allocation)), "By server, what a plan gave it. The node takes exactly that, or refuses.", {}
    )
    planned_cards: Mapping[str, tuple[str, ...]] = key(
        MapOf(ListOf(CARD_ID)), "By server, the cards that a plan chose. They are taken if they are still free.", {}
    )
    planned_ports: Mapping[str, int] = key(
        MapOf(Integer(1, 65535)), "By server, the port that a plan chose. It must have that one.", {}
    )
    surge: tuple[str, ...] = key(
        ListOf(Text(), MOST_ITEMS), "Servers to start beside their predecessors, which the next call removes.", ()
    )
    routes: tuple[Route, ...] | None = key(
        ROUTES, "Instead of changing servers, set the routes of this node's gateway."
    )
    token: str | None = key(Text(), "Written on what is made or adopted; a removal touches only what bears it.")


@dataclass(frozen=True)
class Step:
    action: str = key(Text(), "create, update, detach, attach, move or remove.", REQUIRED)
    instance: str = key(Text(), "The server.", REQUIRED)
    node: str = key(Text(), "Where it happens; for a move, where the server goes.", REQUIRED)
    device: str | None = key(Text(), "The card that is detached or attached.")
    source: str | None = key(Text(), "The node that a move leaves.", name="from")
    reason: str | None = key(Text(), "What an update is for.")

    def __str__(self) -> str:
        if self.device:
            direction = "to" if self.action == "attach" else "from"
            return f"{self.action} {self.device} {direction} {self.instance} on {self.node}"
        if self.source:
            return f"move {self.instance} from {self.source} to {self.node}"
        return f"{self.action} {self.instance} on {self.node}" + (f": {self.reason}" if self.reason else "")
