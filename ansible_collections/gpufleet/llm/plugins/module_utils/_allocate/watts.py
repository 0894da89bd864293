"""What one node draws, as reserved and as measured. The plan and a node's metrics both count by this."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._model.cards import Gpu
from .._model.facility import Facility
from .._model.facts import Node, Workload
from .slots import slots_of


class Draw(NamedTuple):
    """What one server draws: the watts that it declares, else those of its cores and cards."""

    declared_w: float | None
    cpus: float
    cards: tuple[Gpu, ...]


def draw_of(node: Node, workload: Workload) -> Draw:
    bound = {binding.id for binding in (*workload.devices, *workload.pending)}
    return Draw(workload.watts, workload.cpus, tuple(slot.card for slot in slots_of(node.gpus) if slot.id in bound))


def watts_of(load: Draw, facility: Facility, lit: Iterable[str] = ()) -> float:
    """The cards in `lit` are counted already."""
    if load.declared_w is not None:
        return load.declared_w
    cards = {card.id: card.power_limit_w or facility.gpu_w for card in load.cards if card.id not in lit}
    return load.cpus * facility.cpu_core_w + sum(cards.values())


def measured_w(node: Node, facility: Facility, now: float | None) -> float | None:
    if now is not None and node.read_at is not None and now - node.read_at > facility.fresh_s:
        return None
    return sum(sorted(gpu.power_w or 0 for gpu in node.gpus)) + (node.cpu_power_w or 0) or None


def node_watts(node: Node, facility: Facility) -> dict[str, float]:
    """Its part of the three figures that the plan reports for a domain."""
    loads = [draw_of(node, it) for it in node.instances if not it.foreign]
    cards = tuple(card for load in loads if load.declared_w is None for card in load.cards)
    parts = (*(load._replace(cards=()) for load in loads), Draw(None, 0, cards))  # a shared card counts once
    reserved, measured = sum(watts_of(it, facility) for it in parts), measured_w(node, facility, None)
    return {"reserved": reserved, "measured": measured or reserved, "used": max(reserved, measured or 0)}
