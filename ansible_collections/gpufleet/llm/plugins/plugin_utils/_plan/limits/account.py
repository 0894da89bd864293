"""The limits that reach across nodes, as one account: power budgets and pools' quotas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....module_utils._allocate.allocator import Copy
from ....module_utils._allocate.fit_errors import Refusal
from ....module_utils._allocate.requests import Demand
from ....module_utils._model.cards import Gpu
from ....module_utils._model.facts import Node
from ....module_utils._model.fleet import Fleet
from .power import Load, load_of, running_meter
from .quota import Quota


def load_for(demand: Demand, cards: tuple[Gpu, ...]) -> Load:
    return Load(demand.server.watts, demand.server.cpus, cards)


class Limits:
    """It starts with everything that runs, as it runs."""

    def __init__(
        self, fleet: Fleet, nodes: Sequence[Node], now: float | None, running: Mapping[str, tuple[Demand, Copy]]
    ) -> None:
        self.meter, self.quota = running_meter(fleet.facility, nodes, now), Quota(fleet.pools, nodes)
        self.loosened = False  # an update has given something back
        for demand, copy in running.values():
            self.quota.count_running(demand, copy.node.name, copy.holder)

    def _refuse_quota(self, demand: Demand, node: str) -> Refusal | None:
        why = self.quota.refuse(demand)
        return Refusal("no quota", why.rstrip("."), 0) if why else self.quota.refuse_disk(demand, node)

    def refuse(self, demand: Demand, node: str, cards: tuple[Gpu, ...]) -> Refusal | None:
        """For a server that is new to the node."""
        return self._refuse_quota(demand, node) or self.meter.refuse(node, load_for(demand, cards))

    def take(self, demand: Demand, node: str, cards: tuple[Gpu, ...]) -> None:
        self.meter.take(node, load_for(demand, cards))
        self.quota.take(demand, node)

    def release(self, demand: Demand, node: str, cards: tuple[Gpu, ...]) -> None:
        self.meter.release(node, load_for(demand, cards))
        self.quota.take(demand, node, -1)

    def update(self, demand: Demand, copy: Copy, cards: tuple[Gpu, ...], *, grows: bool) -> Refusal | None:
        """Count a change in place, unless it is refused. Being over a limit refuses only what would draw more."""
        node, old, new = copy.node.name, load_of(copy.node, copy.holder), load_for(demand, cards)
        if refusal := self._refuse_quota(demand, node):
            return refusal
        self.meter.release(node, old)
        more_w = self.meter.added_w(node, new) - self.meter.added_w(node, old)
        if grows and more_w > 0 and (refusal := self.meter.refuse(node, new)):
            self.meter.take(node, old)
            return refusal
        self.loosened |= self.quota.shrinks(demand) or (more_w < 0 and bool(self.meter.draws[node].capped))
        self.take(demand, node, cards)
        return None

    def vacate(self, copy: Copy) -> None:
        self.meter.release(copy.node.name, load_of(copy.node, copy.holder))
        self.quota.vacate(copy.node.name, copy.holder.name)
