"""The fleet spec: SKUs, the instances of them, and the facility that they run in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .kinds import NAME, Labels
from .schema import Faults, Flag, Integer, InvalidError, Kind, ListOf, MapOf, Number, Record, Text, key
from .server import Settings, Sku

MOST_REPLICAS = 10_000
MOST_SERVERS = 200_000


class Unsupported(Kind):
    """A limit that nothing enforces must not pass for one that holds."""

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if value:
            raise InvalidError("this release does not enforce power budgets, holds or pools. Remove the key.")


@dataclass(frozen=True)
class Instance(Settings):
    sku: str | None = key(NAME, "The SKU that it runs.")
    replicas: int = key(Integer(0, MOST_REPLICAS), "How many servers; they are named NAME-1, NAME-2 and so on.", 1)
    node: str | None = key(Text(), "The node that it must run on.")
    prefer_node: str | None = key(Text(), "The node to try first.")
    selector: Mapping[str, str] = key(Labels(), "Labels that its node must have.", {})
    spread: str | None = key(Text(), "The level to even replicas over, such as node or rack.")
    priority: int = key(Integer(-(10**9), 10**9), "Higher places first.", 0)
    pool: None = key(Unsupported())
    tier: None = key(Unsupported())


@dataclass(frozen=True)
class Facility:
    levels: tuple[str, ...] = key(ListOf(Text()), "Label names, largest first.", ("site", "room", "row", "rack", "pdu"))
    labels: Mapping[str, Mapping[str, str]] = key(MapOf(Labels()), "Labels by node, laid over the node's own.", {})
    gpu_w: float = key(Number(), "Watts of a card that reports no power limit.", 350)
    cpu_core_w: float = key(Number(), "Watts of a core.", 5)
    budgets: None = key(Unsupported())
    holds: None = key(Unsupported())
    margin: None = key(Unsupported())
    node_w: None = key(Unsupported())
    fresh_s: None = key(Unsupported())


@dataclass(frozen=True)
class Fleet:
    name: str = key(NAME, "The owner written on everything that this fleet creates.")
    prune: bool = key(Flag(), "Remove this owner's instances that are no longer declared.", False)
    clean: bool = key(Flag(), "Delete the models that gpufleet fetched and that no instance uses any more.", False)
    skus: Mapping[str, Sku] = key(MapOf(Record(Sku), NAME), "SKUs by name.", {})
    instances: Mapping[str, Instance] = key(MapOf(Record(Instance, shorthand="sku"), NAME), "Instances by name.", {})
    facility: Facility = key(Record(Facility), "Where the nodes stand.", Facility())
    pools: None = key(Unsupported())


def replica_name(instance: str, number: int) -> str:
    return f"{instance}-{number}"


def split_replica(name: str) -> tuple[str, int]:
    """(instance, number); the number is 0 for a name that is not a replica's."""
    instance, _, number = name.rpartition("-")
    return (instance, int(number)) if instance and number.isascii() and number.isdigit() else (name, 0)
