"""Saying why a server does not fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._model.facts import Node
from .._model.quantities import format_size
from .._model.requests import SLICED, DeviceRequest
from .devices import Match
from .requests import PlacementRequest
from .slots import Claim, Slot, binding_for, claimed_mib, has_room, is_named

MOST_REASONS = 12
_SINGULAR = {"have": "has", "are": "is"}


@dataclass(frozen=True)
class FitError:
    """Why one node does not fit."""

    lack: str  # completes "3 nodes have ..."; equal among nodes that fail alike
    detail: str  # a sentence about this node
    distance: float  # how far it is from fitting, to find the nearest miss
    verb: str = "have"  # or "are", or "would"


def barred(request: PlacementRequest, node: Node) -> FitError | None:
    """Why the demand's own rules keep it off a node, whatever is free there."""
    if request.selector.node not in (None, node.name):
        return FitError("another name", f"{node.name} is not {request.selector.node}", 10**6)
    for label, value in request.selector.labels:
        if node.labels.get(label) != value:
            return FitError(f"no label {label}={value}", f"{node.name} has no label {label}={value}", 10**5)
    return None


def _inventory(slots: Sequence[Slot]) -> str:
    names = Counter(
        (slot.card.model or slot.card.id) + (f" ({format_size(slot.memory_mib)})" if slot.memory_mib else "")
        for slot in slots
        if not slot.is_mig
    )
    return ", ".join(f"{count} × {name}" for name, count in names.items()) or "no cards"


def _obstacle(device: DeviceRequest, slot: Slot, claims: Sequence[Claim]) -> str | None:
    binding = binding_for(device, slot)
    if binding is None:
        if slot.card.problem:
            return f"{slot.id} is unusable ({slot.card.problem.rstrip('.')})"
        if (device.sharing == "mig") != (slot.card.mig is not None):
            return f"{slot.card.id} is {'not ' if device.sharing == 'mig' else ''}in MIG mode"
        if device.sharing == "mig" and not slot.is_mig:
            return None if slot.card.mig else f"{slot.id} has no MIG devices"
        return f"{slot.id} has {format_size(slot.memory_mib) if slot.memory_mib else 'memory of unknown size'}"
    if has_room(binding, slot.memory_mib, claims):
        return None
    workloads = ", ".join(sorted({claim.workload for claim in claims}))
    if all(claim.binding.sharing in SLICED for claim in claims):
        return f"{format_size(claimed_mib(claims))} of {slot.id} is held by {workloads}"
    return f"{slot.id} is held by {workloads}"


def refuse_cards(
    node: str, request: PlacementRequest, match: Match, slots: Sequence[Slot], claims: Mapping[str, Sequence[Claim]]
) -> FitError:
    device_requests, unmet = request.server.device_requests, match.unmet
    device = device_requests[unmet[0]]
    named = [slot for slot in slots if is_named(device, slot)]
    if not named:
        has = ", ".join(slot.id for slot in slots) if device.id and slots else _inventory(slots)
        return FitError(f"no {device}", f"{node} has {has}", 1000 + len(unmet))
    detail = f"{node} has {_inventory(slots)}"
    if match.unlike:
        way_out = "to mix models, give each card an entry of its own in devices"
        return FitError(f"too few free cards of one model for {device.count} × {device}", f"{detail}; {way_out}", 1)
    unfit = {slot.id: why for slot in named if (why := request.unfit(slot))}
    obstacles = [f"{slot} will not do: {why}" for slot, why in unfit.items()]
    obstacles += filter(None, (_obstacle(device, it, claims.get(it.id, ())) for it in named if it.id not in unfit))
    wanted = sum(each.count for each in device_requests)
    lack = f"no free {device}" if wanted == 1 else f"too few free cards for {device.count} × {device}"
    if len(unfit) == len(named):
        lack = f"no {device} that it can run on"
    elif wanted > 1:
        detail += f", which serve {wanted - len(unmet)} of the {wanted} wanted"
    return FitError(
        lack, "; ".join([detail, *list(dict.fromkeys(obstacles))[:8]]), len(unmet) + len(unfit) / len(named)
    )


def summarise(errors: Sequence[tuple[FitError, int]]) -> str:
    """Counted by reason, with the nearest miss. Each refusal comes with the number of nodes that it stands for."""
    if not errors:
        return "there are no nodes."
    counts: Counter[tuple[str, str]] = Counter()
    for error, nodes in errors:
        counts[error.lack, error.verb] += nodes
    reasons = [
        f"{count} {_SINGULAR.get(verb, verb) if count == 1 else verb} {lack}"
        for (lack, verb), count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    ]
    if len(reasons) > MOST_REASONS:
        reasons[MOST_REASONS:] = [f"and {len(reasons) - MOST_REASONS} more reasons"]
    nearest = min((error for error, __ in errors), key=lambda error: (error.distance, error.detail))
    return f"0 of {sum(counts.values())} nodes fit: {', '.join(reasons)}. Nearest: {nearest.detail}."
