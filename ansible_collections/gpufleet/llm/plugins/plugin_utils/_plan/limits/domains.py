"""The nested domains that a node's labels put it in, and the holds on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from ....module_utils._model.facility import NODE, Facility, Hold
from ....module_utils._model.facts import Node

Path = tuple[tuple[str, str], ...]  # (level, name), largest first; empty for the whole facility


def path_to(facility: Facility, where: Mapping[str, str]) -> Path:
    return tuple((level, where[level]) for level in facility.all_levels if level in where)


def path_of(facility: Facility, node: Node) -> Path:
    return path_to(facility, {**node.labels, NODE: node.name})


def domain_at(facility: Facility, node: Node, level: str) -> tuple[str | None, ...]:
    """Nodes that lack the level's label count as one domain."""
    if level == NODE:
        return (node.name,)
    return tuple(node.labels.get(name) for name in facility.levels[: facility.levels.index(level) + 1])


def title(path: Path) -> str:
    """Such as: rack r1."""
    return " ".join(path[-1]) if path else "the facility"


def holds_by_node(facility: Facility, nodes: Iterable[Node]) -> dict[str, Hold]:
    """Where several hold a node, one that drains."""
    by_innermost: dict[Path, list[Hold]] = defaultdict(list)
    for hold in facility.holds:
        by_innermost[path_to(facility, hold.where)[-1:]].append(hold)
    found = {}
    for node in nodes if facility.holds else ():
        path = path_of(facility, node)
        near = (hold for step in ((), *((step,) for step in path)) for hold in by_innermost.get(step, ()))
        if holds := [hold for hold in near if set(path).issuperset(hold.where.items())]:
            found[node.name] = min(
                holds, key=lambda hold: (not hold.drain, hold.reason or "", sorted(hold.where.items()))
            )
    return found
