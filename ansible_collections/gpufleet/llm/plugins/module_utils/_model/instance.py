"""An instance of a fleet, and the names of its replicas."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .kinds import NAME, Labels, SizeOrShare
from .quantities import Percent
from .schema import Choice, Faults, Flag, Integer, Text, key
from .server import Settings

MOST_REPLICAS = 10_000
MOST_SERVERS = 200_000


class CountOrShare(Integer):
    ansible_type = "raw"
    expected = "a share such as 25%, or a whole number"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        is_share = isinstance(value, str) and value.strip().endswith("%")
        return SizeOrShare().read(value, path, faults) if is_share else super().read(value, path, faults)


REPLICAS_AT_ONCE = CountOrShare(1, MOST_REPLICAS)
DOWNTIME = Choice("allow", "refuse")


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
    downtime: str | None = key(DOWNTIME, "refuse makes no change that leaves it unserved; default the fleet's.")
    surge: bool = key(Flag(), "Behind a gateway, warm a changed server on another port before the old one stops.", True)

    @property
    def pool_and_tier(self) -> str:
        return f"{self.pool}/free" if self.tier == "free" else self.pool or ""


def replica_name(instance: str, number: int) -> str:
    return f"{instance}-{number}"


@lru_cache(maxsize=MOST_SERVERS)
def split_replica(name: str) -> tuple[str, int]:
    """(instance, number); the number is 0 for a name that is not a replica's."""
    instance, __, number = name.rpartition("-")
    return (instance, int(number)) if instance and number.isascii() and number.isdigit() else (name, 0)
