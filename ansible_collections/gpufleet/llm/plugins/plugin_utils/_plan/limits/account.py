"""The limits that reach across nodes, as one account: power budgets and pools' quotas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....module_utils._allocate.allocator import Replica
from ....module_utils._allocate.fit_errors import FitError
from ....module_utils._allocate.requests import PlacementRequest
from ....module_utils._allocate.watts import Draw, draw_of
from ....module_utils._model.cards import Gpu
from ....module_utils._model.facts import Node
from ....module_utils._model.fleet import Fleet
from .power import running_meter
from .quota import Quota


def draw_for(request: PlacementRequest, cards: tuple[Gpu, ...]) -> Draw:
    return Draw(request.server.watts, request.server.cpus, cards)


class LimitAccount:
    """It starts with everything that runs, as it runs."""

    def __init__(
        self,
        fleet: Fleet,
        nodes: Sequence[Node],
        now: float | None,
        running: Mapping[str, tuple[PlacementRequest, Replica]],
    ) -> None:
        self.meter, self.quota = running_meter(fleet.facility, nodes, now), Quota(fleet.pools, nodes)
        self.loosened = False  # an update has given something back
        for request, replica in running.values():
            member = replica.workload.member  # the others are like it, also those whose nodes were not read
            for node in member.nodes if member else [replica.node.name]:
                self.quota.count_running(request, node, replica.workload)

    def is_capped(self, node: str) -> bool:
        return bool(self.meter.draws[node].capped)

    def _refuse_quota(self, request: PlacementRequest, node: str) -> FitError | None:
        why = self.quota.refuse(request)
        return FitError("no quota", why.rstrip("."), 0) if why else self.quota.refuse_disk(request, node)

    def refuse(self, request: PlacementRequest, node: str, cards: tuple[Gpu, ...]) -> FitError | None:
        """For a server that is new to the node."""
        return self._refuse_quota(request, node) or self.meter.refuse(node, draw_for(request, cards))

    def take(self, request: PlacementRequest, node: str, cards: tuple[Gpu, ...]) -> None:
        self.meter.take(node, draw_for(request, cards))
        self.quota.take(request, node)

    def release(self, request: PlacementRequest, node: str, cards: tuple[Gpu, ...]) -> None:
        self.meter.release(node, draw_for(request, cards))
        self.quota.take(request, node, -1)

    def update(
        self, request: PlacementRequest, replica: Replica, cards: tuple[Gpu, ...], *, grows: bool
    ) -> FitError | None:
        """Count a change in place, unless it is refused. Being over a limit refuses only what would draw more."""
        node, old, new = replica.node.name, draw_of(replica.node, replica.workload), draw_for(request, cards)
        if error := self._refuse_quota(request, node):
            return error
        self.meter.release(node, old)
        more_w = self.meter.added_w(node, new) - self.meter.added_w(node, old)
        if grows and more_w > 0 and (error := self.meter.refuse(node, new)):
            self.meter.take(node, old)
            return error
        self.loosened |= self.quota.shrinks(request) or (more_w < 0 and self.is_capped(node))
        self.take(request, node, cards)
        return None

    def vacate(self, replica: Replica) -> None:
        self.meter.release(replica.node.name, draw_of(replica.node, replica.workload))
        self.quota.vacate(replica.node.name, replica.workload.name)
