"""The limits that reach across nodes, as one account: power budgets and pools' quotas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._model.cards import Gpu
from .._model.facts import Node
from .._model.fleet import Fleet
from .demands import Demand
from .power import Load, Meter, load_of
from .quota import Quota
from .refusals import Refusal
from .seating import Copy


def load_for(demand: Demand, cards: tuple[Gpu, ...]) -> Load:
    return Load(demand.server.watts, demand.server.cpus, cards)


class Limits:
    """It starts with everything that runs, as it runs."""

    def __init__(
        self, fleet: Fleet, nodes: Sequence[Node], now: float | None, running: Mapping[str, tuple[Demand, Copy]]
    ) -> None:
        self.meter, self.quota = Meter(fleet.facility, nodes, now), Quota(fleet.pools, nodes)
        for node in nodes:
            for holder in (holder for holder in node.instances if not holder.foreign):
                self.meter.take(node.name, load_of(node, holder))
        for demand, copy in running.values():
            self.quota.count_running(demand, copy.holder)
            self.quota.take_disk(demand, copy.node.name)

    def refuse(self, demand: Demand, node: str, cards: tuple[Gpu, ...]) -> Refusal | None:
        """For a server that is new to the node."""
        if why := self.quota.refuse(demand):
            return Refusal("no quota", why.rstrip("."), 0)
        return self.quota.refuse_disk(demand, node) or self.meter.refuse(node, load_for(demand, cards))

    def take(self, demand: Demand, node: str, cards: tuple[Gpu, ...]) -> None:
        self.meter.take(node, load_for(demand, cards))
        self.quota.take(demand)
        self.quota.take_disk(demand, node)

    def release(self, demand: Demand, node: str, cards: tuple[Gpu, ...]) -> None:
        self.meter.release(node, load_for(demand, cards))
        self.quota.take(demand, -1)
        self.quota.take_disk(demand, node, -1)

    def update(self, demand: Demand, copy: Copy, cards: tuple[Gpu, ...], *, grows: bool) -> Refusal | None:
        """Count a change in place, unless it is refused. Being over a limit refuses only what would draw more."""
        node, old, new = copy.node.name, load_of(copy.node, copy.holder), load_for(demand, cards)
        if why := self.quota.refuse(demand):
            return Refusal("no quota", why.rstrip("."), 0)
        self.meter.release(node, old)
        draws_more = grows and self.meter.added_w(node, new) > self.meter.added_w(node, old)
        refusal = self.meter.refuse(node, new) if draws_more else None
        self.meter.take(node, old if refusal else new)
        if not refusal:
            self.quota.take(demand)
        return refusal

    def vacate(self, copy: Copy, moved: Demand | None) -> None:
        self.meter.release(copy.node.name, load_of(copy.node, copy.holder))
        if moved:
            self.quota.take_disk(moved, copy.node.name, -1)
