"""Evening an instance's replicas over the domains of a level."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from ....module_utils._model.facility import Facility
from ....module_utils._model.facts import Node
from ..limits.domains import domain_at
from .bin_sets import BinAmounts, BinSet


def domains_by_node(
    facility: Facility, level: str, nodes: Iterable[Node], sets: Mapping[str, BinSet]
) -> dict[str, BinSet]:
    """For each node, the bins in its domain. `sets` has each bin by its node's name."""
    domains = {node.name: domain_at(facility, node, level) for node in nodes}
    members: dict[object, BinSet] = defaultdict(int)
    for name, domain in domains.items():
        members[domain] |= sets.get(name, 0)
    return {name: members[domain] for name, domain in domains.items()}


class Spread:
    """How many replicas each bin's domain has, and the bin itself."""

    def __init__(self, domains: Mapping[str, BinSet], sets: Mapping[str, BinSet]) -> None:
        self._tallies = [(by_node, BinAmounts(), Counter[BinSet]()) for by_node in (domains, sets)]

    def add(self, node: str) -> None:
        for by_node, amounts, counts in self._tallies:
            bins = by_node.get(node, 0)
            amounts.change(bins, counts[bins], counts[bins] + 1)
            counts[bins] += 1

    def emptiest(self, among: BinSet) -> BinSet:
        for __, amounts, _counts in self._tallies:
            among = amounts.least(among)
        return among
