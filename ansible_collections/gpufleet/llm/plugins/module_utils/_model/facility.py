"""Where the nodes stand: failure domains, their power budgets, and holds on them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .kinds import Labels, Watts
from .schema import MOST_ITEMS, REQUIRED, Flag, ListOf, MapOf, Number, Record, Text, key, suggest

NODE = "node"


@dataclass(frozen=True)
class Budget:
    where: Mapping[str, str] = key(Labels(), "The domain, such as {rack: r1}; empty for the whole facility.", REQUIRED)
    cap_w: float = key(Watts(), "What each such domain may draw; zero is no cap.", 0)
    other_w: float = key(Watts(), "What it draws besides its nodes: switches, storage.", 0)


@dataclass(frozen=True)
class Hold:
    where: Mapping[str, str] = key(Labels(), "The domain, such as {rack: r3} or {node: gpu7}.", REQUIRED)
    reason: str | None = key(Text(), "Shown in refusals and in the report.")
    drain: bool = key(Flag(), "Also move its replicas out, new before old.", False)


@dataclass(frozen=True)
class Facility:
    levels: tuple[str, ...] = key(
        ListOf(Text(), 16),
        "Label names, largest first; node is always the last.",
        ("site", "room", "row", "rack", "pdu"),
    )
    labels: Mapping[str, Mapping[str, str]] = key(MapOf(Labels()), "Labels by node, laid over the node's own.", {})
    budgets: tuple[Budget, ...] = key(ListOf(Record(Budget), MOST_ITEMS), "Power budgets.", ())
    holds: tuple[Hold, ...] = key(ListOf(Record(Hold), MOST_ITEMS), "Domains that take no new servers.", ())
    margin: float = key(Number(0, 0.99), "The share of each cap that is kept free.", 0.1)
    node_w: float = key(Watts(), "Watts of a node, apart from its cards and cores.", 150)
    gpu_w: float = key(Watts(), "Watts of a card that reports no power limit.", 350)
    cpu_core_w: float = key(Watts(), "Watts of a core.", 5)
    fresh_s: float = key(Number(), "Seconds for which a reading of the sensors counts.", 300)

    @property
    def all_levels(self) -> tuple[str, ...]:
        return (*(level for level in self.levels if level != NODE), NODE)

    def faults(self) -> Iterator[tuple[str, str]]:
        if len(set(self.levels)) < len(self.levels):
            yield "levels", "names a level twice."
        if NODE in self.levels[:-1]:
            yield "levels", "node is always the last level."
        levels = self.all_levels
        places = {f"budgets[{at}]": it.where for at, it in enumerate(self.budgets)}
        places.update({f"holds[{at}]": it.where for at, it in enumerate(self.holds)})
        for path, where in places.items():
            for level in (level for level in where if level not in levels):
                yield f"{path}.where.{level}", f"is no level. {suggest(level, levels, 'levels')}"
        first: dict[frozenset[tuple[str, str]], int] = {}
        for at, budget in enumerate(self.budgets):
            if (earlier := first.setdefault(frozenset(budget.where.items()), at)) != at:
                yield f"budgets[{at}].where", f"is that of budgets[{earlier}] too. Keep one of them."
