"""Watts by node and by domain: reserved against measured, and the budgets that limit them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....module_utils._allocate.fit_errors import FitError
from ....module_utils._allocate.watts import Draw, draw_of, measured_w, watts_of
from ....module_utils._model.cards import Gpu
from ....module_utils._model.facility import NODE, Budget, Facility
from ....module_utils._model.facts import Node, Workload
from ....module_utils._model.server import Server
from .domains import Path, path_of, path_to, title


def tidy(watts: float) -> float:
    rounded = round(watts, 3)
    return int(rounded) if rounded == int(rounded) else rounded


@dataclass(eq=False)
class Domain:
    path: Path
    nodes: list[str] = field(default_factory=list)
    limit_w: float | None = None
    other_w: float = 0  # its own and its children's
    used_w: float = 0


@dataclass
class _NodeDraw:
    measured_w: float | None
    capped: list[Domain]  # the enclosing domains that have a limit
    reserved_w: float = 0
    lit: Counter[str] = field(default_factory=Counter)

    @property
    def used_w(self) -> float:
        return max(self.reserved_w, self.measured_w or 0)


def _budgeted(facility: Facility, domains: dict[Path, Domain]) -> dict[Path, list[Budget]]:
    """A budget is for every domain that it describes: rack r1 in two sites is two. The most exact comes first."""
    by_innermost: dict[Path, list[Path]] = defaultdict(list)
    for path in domains:
        by_innermost[path[-1:]].append(path)
    found: dict[Path, list[Budget]] = defaultdict(list)
    for budget in sorted(facility.budgets, key=lambda it: (-len(it.where), path_to(facility, it.where))):
        own = path_to(facility, budget.where)
        for path in [path for path in by_innermost[own[-1:]] if set(path).issuperset(own)] or [own]:
            found[path].append(budget)
    return found


def _domains(facility: Facility, nodes: Sequence[Node]) -> dict[Path, Domain]:
    """Every labelled domain. A node, or the whole facility, is one only where it has a budget."""
    domains: dict[Path, Domain] = {}
    for node in nodes:
        path = path_of(facility, node)
        for depth in range(len(path) + 1):
            domains.setdefault(path[:depth], Domain(path[:depth])).nodes.append(node.name)
    budgeted = _budgeted(facility, domains)
    for path, budgets in budgeted.items():
        caps = [budget.cap_w for budget in budgets if budget.cap_w]
        domains.setdefault(path, Domain(path)).limit_w = tidy(min(caps) * (1 - facility.margin)) if caps else None
    for path, budgets in budgeted.items():
        for depth in (depth for depth in range(len(path) + 1) if path[:depth] in domains):
            domains[path[:depth]].other_w += budgets[0].other_w
    return {path: it for path, it in domains.items() if path in budgeted or (path and path[-1][0] != NODE)}


class Meter:
    """The running account of the facility's watts."""

    def __init__(self, facility: Facility, nodes: Sequence[Node], now: float | None) -> None:
        self.facility, self.domains = facility, _domains(facility, nodes)
        self.draws = {node.name: _NodeDraw(measured_w(node, facility, now), []) for node in nodes}
        for domain in self.domains.values():
            domain.used_w = self._sum(domain, (self.draws[name].used_w for name in domain.nodes))
            for name in domain.nodes if domain.limit_w is not None else ():
                self.draws[name].capped.append(domain)

    def _sum(self, domain: Domain, by_node: Iterable[float]) -> float:
        return sum(by_node) + len(domain.nodes) * self.facility.node_w + domain.other_w

    def _shift(self, draw: _NodeDraw, watts: float) -> None:
        before = draw.used_w
        draw.reserved_w = round(draw.reserved_w + watts, 6)
        for domain in draw.capped:
            domain.used_w = round(domain.used_w + draw.used_w - before, 6)

    def take(self, node: str, load: Draw) -> None:
        draw = self.draws[node]
        self._shift(draw, watts_of(load, self.facility, draw.lit))
        if load.declared_w is None:
            draw.lit.update({card.id for card in load.cards})

    def release(self, node: str, load: Draw) -> None:
        draw = self.draws[node]
        if load.declared_w is None:
            draw.lit -= Counter({card.id for card in load.cards})
        self._shift(draw, -watts_of(load, self.facility, draw.lit))

    def added_w(self, node: str, load: Draw) -> float:
        return watts_of(load, self.facility, self.draws[node].lit)

    def room_w(self, node: str, idle: Sequence[Gpu]) -> float:
        """No more than this can be added to a node that has a limit, were its `idle` cards not counted yet."""
        draw = self.draws[node]
        counted = watts_of(Draw(None, 0, tuple(card for card in idle if card.id in draw.lit)), self.facility)
        return min((it.limit_w or 0) - it.used_w for it in draw.capped) + draw.used_w - draw.reserved_w + counted

    def least_w(self, servers: Sequence[Server], count: int, cards: Sequence[Gpu]) -> float:
        """What servers draw at least that share `count` idle cards, each like one of these."""
        card_w = min((watts_of(Draw(None, 0, (card,)), self.facility) for card in cards), default=0)
        own = sum(watts_of(Draw(it.watts, it.cpus, ()), self.facility) for it in servers)
        return own + count * card_w * any(it.watts is None for it in servers)

    def refuse(self, node: str, load: Draw) -> FitError | None:
        draw = self.draws[node]
        more = max(draw.reserved_w + self.added_w(node, load), draw.used_w) - draw.used_w
        over = [(round(it.used_w + more - (it.limit_w or 0), 3), it) for it in draw.capped]
        excess, domain = max(over, key=lambda pair: pair[0], default=(0, None))
        if domain is None or excess <= 0:
            return None
        name = title(domain.path)
        detail = (
            f"on {node} it would bring {name} to {tidy(domain.used_w + more)} W, and the limit is {domain.limit_w} W"
        )
        return FitError(f"take {name} {tidy(excess)} W over its limit", detail, excess / (excess + 10**4), "would")

    def report(self) -> list[dict[str, Any]]:
        """The domains that have a limit come first."""
        rows = []
        for domain in sorted(self.domains.values(), key=lambda it: (it.limit_w is None, it.path)):
            draws = [self.draws[name] for name in domain.nodes]
            measured = (draw.reserved_w if draw.measured_w is None else draw.measured_w for draw in draws)
            rows.append(
                {
                    "where": dict(domain.path),
                    "nodes": list(domain.nodes),
                    "reserved_w": tidy(self._sum(domain, (draw.reserved_w for draw in draws))),
                    "measured_w": tidy(self._sum(domain, measured)),
                    "used_w": tidy(self._sum(domain, (draw.used_w for draw in draws))),
                    "limit_w": domain.limit_w,
                }
            )
        return rows


def running_meter(
    facility: Facility, nodes: Sequence[Node], now: float | None, held: Iterable[tuple[Node, Workload]] | None = None
) -> Meter:
    """With every owner's servers counted as they run, or only those in `held`."""
    meter, everything = Meter(facility, nodes, now), ((it, workload) for it in nodes for workload in it.instances)
    for node, workload in everything if held is None else held:
        if not workload.foreign:
            meter.take(node.name, draw_of(node, workload))
    return meter
