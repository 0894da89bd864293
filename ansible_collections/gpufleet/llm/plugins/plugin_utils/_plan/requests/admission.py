"""What a pool makes of one server's requests: raised to its minimums, or refused."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal

from ....module_utils._allocate.requests import PlacementRequest
from ....module_utils._model.errors import GpufleetError
from ....module_utils._model.kinds import SIZED
from ....module_utils._model.pools import Limits, Pool, Tier
from ....module_utils._model.quantities import format_size
from ....module_utils._model.requests import MOST_CARDS, DeviceRequest
from ....module_utils._model.schema import evolve
from ....module_utils._model.server import Server

Amounts = dict[str, Decimal]
IN_FACTS = ("cpus", "memory", "gpus")  # what a server's allocation shows
_WHOLE = (*SIZED, "gpus")
_MOST_RAISES = 200


class NotAdmittedError(GpufleetError):
    """Why a pool refuses a server."""


def exact(number: float) -> Decimal:
    """The number as it was written, not as binary holds it."""
    return Decimal(str(number))


def in_units(resource: str, amount: Decimal) -> Decimal:
    """Sizes are priced, and constrain, by the GiB."""
    return amount / 1024 if resource in SIZED else amount


def shown(resource: str, amount: Decimal | float) -> str:
    return format_size(math.ceil(amount)) if resource in SIZED else f"{Decimal(str(amount)).normalize():f}"


def tier_of(pool: Pool, tier: str) -> Tier:
    """The free tier takes the limits that it does not state from the paid one, but no price."""
    if tier != "free" or pool.free is None:
        return pool
    resources = {}
    for name, own in pool.free.resources.items():
        paid = pool.resources.get(name, Limits())
        most = paid.max if own.max is None else own.max
        # A minimum that is only inherited must not shut the tier.
        inherited = min(paid.min, most) if paid.min is not None and most is not None else paid.min
        constraints = {**paid.constraints, **own.constraints}
        resources[name] = replace(
            own,
            min=inherited if own.min is None else own.min,
            max=most,
            constraints={other: it for other, it in constraints.items() if other in pool.free.resources},
        )
    return replace(pool.free, resources=resources)


def _requested(server: Server) -> Amounts:
    amounts = {
        "cpus": server.cpus,
        "memory": server.memory,
        "gpus": sum(device.count for device in server.device_requests),
        "disk": sum(volume.size or 0 for volume in server.volumes),
        **server.resources,
    }
    return {name: exact(amount) for name, amount in amounts.items() if amount}


def _bounds(resources: Mapping[str, Limits], amounts: Amounts, side: str) -> Iterator[tuple[str, Decimal, str]]:
    """(resource, bound, what it comes from) for each `min` or each `max`."""
    for name, limits in sorted(resources.items()):
        if (bound := getattr(limits, side)) is not None:
            yield name, exact(bound), "a server"
        for other, constraint in sorted(limits.constraints.items()) if amounts.get(name) else ():
            if (bound := getattr(constraint, side)) is not None:
                yield other, exact(bound) * in_units(name, amounts[name]), f"for {name}: {shown(name, amounts[name])}"


def _raised(resources: Mapping[str, Limits], amounts: Amounts, pool: str) -> Amounts:
    """The least amounts that meet every minimum. Each pass reads only the last, so order cannot matter."""
    for __ in range(_MOST_RAISES):
        raised = dict(amounts)
        for name, least, _source in _bounds(resources, amounts, "min"):
            if least > raised.get(name, 0):
                raised[name] = Decimal(math.ceil(least)) if name in _WHOLE else least
        if raised == amounts:
            return amounts
        if max(raised.values()) > 10**15:
            break
        amounts = raised
    raise NotAdmittedError(f"the constraints of {pool} raise one another without end. Lower one of their minimums.")


def _with_cards(server: Server, count: int) -> tuple[DeviceRequest, ...] | None:
    more = count - sum(device.count for device in server.device_requests)
    if not more:
        return server.devices
    if server.device_requests and not server.device_requests[0].id:
        return replace(
            server.device_requests[0], count=server.device_requests[0].count + more
        ), *server.device_requests[1:]
    return *server.device_requests, DeviceRequest(count=more)


def admit(request: PlacementRequest, pool: Pool) -> PlacementRequest:
    """The request as its pool has it. Raises NotAdmittedError."""
    server, rules = request.server, request.rules
    resources, asked = tier_of(pool, rules.tier).resources, _requested(server)
    where = f"the free tier of pool {rules.pool}" if rules.tier == "free" else f"pool {rules.pool}"
    if rules.tier == "free" and (name := min(asked.keys() - resources.keys(), default=None)):
        raise NotAdmittedError(f"it asks for {name}: {shown(name, asked[name])}, and {where} has no {name}.")
    amounts = _raised(resources, asked, where)
    for name, most, source in (*_bounds(resources, amounts, "max"), ("gpus", Decimal(MOST_CARDS), "a server")):
        if (amount := amounts.get(name, Decimal(0))) > most:
            verb = "asks for" if amount == asked.get(name) else "is raised to"
            limit = f"{where} allows at most {shown(name, most)} {source}"
            raise NotAdmittedError(f"it {verb} {name}: {shown(name, amount)}, and {limit}.")
    cpus = float(amounts.get("cpus", 0))
    granted = evolve(
        server,
        cpus=int(cpus) if cpus.is_integer() else cpus,
        pool=rules.pool_and_tier,
        resources={name: float(it) for name, it in amounts.items() if name not in IN_FACTS},
        memory=int(amounts.get("memory", 0)),
        devices=_with_cards(server, int(amounts.get("gpus", 0))),
    )
    return evolve(request, server=granted, amounts=tuple(sorted(amounts.items())), fallbacks=())
