"""Pools: limits, quotas and prices for the instances that name one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .kinds import NAME, Labels, amount_kind
from .schema import Faults, Integer, Kind, MapOf, Number, Record, Text, attempt, child, key, suggest

BUILT_IN = ("cpus", "memory", "disk", "gpus")
ANY_LIST = ""


class Unread(Kind):
    """An amount whose unit depends on the resource that it is of. `ByResource` reads it."""

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        return value


class Price(Kind):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if isinstance(value, Mapping):
            return MapOf(Number(), Text(r".+", "the name of a price list")).read(value, path, faults)
        return {ANY_LIST: Number().read(value, path, faults)}


class ByResource(MapOf):
    def __init__(self, cls: Any) -> None:
        super().__init__(Record(cls), NAME, most=64)

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if isinstance(value, Mapping):
            value = {name: {} if item is None else item for name, item in value.items()}
        records = {}
        for name, record in super().read(value, path, faults).items():
            at = child(path, name)
            written = {bound: getattr(record, bound, None) for bound in ("min", "max", "total")}
            amounts = {
                bound: attempt(amount_kind(name), amount, child(at, bound), faults)
                for bound, amount in written.items()
                if amount is not None
            }
            if amounts.get("max") is not None and (amounts.get("min") or 0) > amounts["max"]:
                faults.append((child(at, "min"), "is above max."))
            records[name] = replace(record, **amounts)
        return records


@dataclass(frozen=True)
class Bounds:
    min: float | None = key(Unread(), "Less is raised to this.")
    max: float | None = key(Unread(), "More is refused.")


@dataclass(frozen=True)
class Limits(Bounds):
    total: float | None = key(Unread(), "What all servers of the pool may have together.")
    price: Mapping[str, float] = key(Price(), "Per unit and minute, a GiB for sizes; one, or one a price list.", {})
    constraints: Mapping[str, Bounds] = key(ByResource(Bounds), "Other resources, per unit of this one.", {})


@dataclass(frozen=True)
class Tier:
    max_instances: int | None = key(Integer(), "How many servers it may have.")
    resources: Mapping[str, Limits] = key(ByResource(Limits), "cpus, memory, disk, gpus, or names of your own.", {})


@dataclass(frozen=True)
class Pool(Tier):
    selector: Mapping[str, str] = key(Labels(), "Labels that its nodes have.", {})
    free: Tier | None = key(Record(Tier), "What instances with tier: free may have.")
    min_minutes: int = key(Integer(), "The fewest minutes that are charged.", 0)

    @property
    def resource_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*BUILT_IN, *self.resources, *(self.free.resources if self.free else ()))))

    def faults(self) -> Iterator[tuple[str, str]]:
        known = self.resource_names
        for prefix, tier in (("", self), ("free.", self.free or Tier())):
            for name, limits in tier.resources.items():
                for other in limits.constraints:
                    at = f"{prefix}resources.{name}.constraints.{other}"
                    if other == name:
                        yield at, "a resource cannot constrain itself."
                    elif other not in known:
                        yield at, f"is no resource of this pool. {suggest(other, known, 'resources')}"
