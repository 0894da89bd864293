"""The fleet spec: SKUs, the instances of them, and the facility that they run in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .facility import Facility
from .kinds import NAME, Labels, SizeOrShare
from .pools import Pool
from .quantities import Percent
from .schema import Choice, Faults, Flag, Integer, MapOf, Record, Text, key
from .server import Settings, Sku

MOST_REPLICAS = 10_000
MOST_SERVERS = 200_000


class CountOrShare(Integer):
    ansible_type = "raw"
    expected = "a share such as 25%, or a whole number"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        is_share = isinstance(value, str) and value.strip().endswith("%")
        return SizeOrShare().read(value, path, faults) if is_share else super().read(value, path, faults)


REPLICAS_AT_ONCE = CountOrShare(1, MOST_REPLICAS)


@dataclass(frozen=True)
class Instance(Settings):
    sku: str | None = key(NAME, "The SKU that it runs.")
    replicas: int = key(Integer(0, MOST_REPLICAS), "How many servers; they are named NAME-1, NAME-2 and so on.", 1)
    node: str | None = key(Text(), "The node that it must run on.")
    prefer_node: str | None = key(Text(), "The node to try first.")
    selector: Mapping[str, str] = key(Labels(), "Labels that its node must have.", {})
    spread: str | None = key(Text(), "The level to even replicas over, such as node or rack.")
    priority: int = key(Integer(-(10**9), 10**9), "Higher places first.", 0)
    pool: str | None = key(NAME, "The pool that limits and prices it.")
    tier: str = key(Choice("paid", "free"), "Its tier in that pool.", "paid")
    max_unavailable: int | Percent | None = key(REPLICAS_AT_ONCE, "Replicas that change at once; default the fleet's.")
    surge: bool = key(Flag(), "Behind a gateway, warm a changed server on another port before the old one stops.", True)


@dataclass(frozen=True)
class Fleet:
    name: str = key(NAME, "The owner written on everything that this fleet creates.")
    prune: bool = key(Flag(), "Remove this owner's instances that are no longer declared.", False)
    clean: bool = key(Flag(), "Delete the models that gpufleet fetched and that no instance uses any more.", False)
    skus: Mapping[str, Sku] = key(MapOf(Record(Sku), NAME), "SKUs by name.", {})
    instances: Mapping[str, Instance] = key(MapOf(Record(Instance, shorthand="sku"), NAME), "Instances by name.", {})
    facility: Facility = key(Record(Facility), "Where the nodes stand.", Facility())
    pools: Mapping[str, Pool] = key(MapOf(Record(Pool), NAME), "Pools by name.", {})
    price_list: str | None = key(Text(), "The currency or price list to cost the plan by, where prices have several.")
    max_unavailable: int | Percent = key(REPLICAS_AT_ONCE, "How many replicas of an instance change at once.", 1)


def replica_name(instance: str, number: int) -> str:
    return f"{instance}-{number}"


@lru_cache(maxsize=MOST_SERVERS)
def split_replica(name: str) -> tuple[str, int]:
    """(instance, number); the number is 0 for a name that is not a replica's."""
    instance, _, number = name.rpartition("-")
    return (instance, int(number)) if instance and number.isascii() and number.isdigit() else (name, 0)
