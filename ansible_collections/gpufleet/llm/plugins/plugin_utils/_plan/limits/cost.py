"""What servers cost, in decimal arithmetic."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from ....module_utils._allocate.requests import PlacementRequest
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.pools import ANY_LIST
from ....module_utils._model.schema import suggest
from ..requests.admission import exact, in_units, tier_of


def price_lists(fleet: Fleet) -> list[str]:
    tiers = [tier for pool in fleet.pools.values() for tier in (pool, pool.free) if tier]
    return sorted({name for tier in tiers for limits in tier.resources.values() for name in limits.price} - {ANY_LIST})


def price_faults(fleet: Fleet) -> Iterator[tuple[str, str]]:
    lists = price_lists(fleet)
    if fleet.price_list is None and len(lists) > 1:
        yield "price_list", f"is required, as the pools have prices in {', '.join(lists)}."
    elif fleet.price_list is not None and fleet.price_list not in lists:
        yield "price_list", f'no price is in "{fleet.price_list}". {suggest(fleet.price_list, lists, "lists")}'


def _per_minute(fleet: Fleet, request: PlacementRequest, price_list: str | None) -> Decimal:
    if request.rules.pool is None:
        return Decimal(0)
    resources, total = tier_of(fleet.pools[request.rules.pool], request.rules.tier).resources, Decimal(0)
    for name, amount in request.amounts:
        prices = resources[name].price if name in resources else {}
        total += exact(prices.get(price_list or ANY_LIST, prices.get(ANY_LIST, 0))) * in_units(name, amount)
    return total


def cost_of(fleet: Fleet, servers: Mapping[str, PlacementRequest], minutes: float | None) -> dict[str, Any]:
    """Rates by the hour; with `minutes`, also the bill for that long."""
    price_list = fleet.price_list or next(iter(price_lists(fleet)), None)
    rates = {name: _per_minute(fleet, request, price_list) for name, request in servers.items()}
    cost: dict[str, Any] = {
        "per_hour": float(sum(rates.values()) * 60),
        "instances": {name: float(rate * 60) for name, rate in rates.items()},
    }
    if price_list:
        cost["price_list"] = price_list
    if minutes is not None:
        least = {name: fleet.pools[it.rules.pool].min_minutes for name, it in servers.items() if it.rules.pool}
        cost["total"] = float(sum(rates[name] * max(math.ceil(minutes), it) for name, it in least.items()))
    return cost
