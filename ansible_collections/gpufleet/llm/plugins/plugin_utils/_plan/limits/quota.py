"""The running account of what each pool's servers have together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

from ....module_utils._allocate.fit_errors import FitError
from ....module_utils._allocate.requests import PlacementRequest
from ....module_utils._model.facts import Node, Workload
from ....module_utils._model.pools import Pool, Tier
from ..requests.admission import Amounts, exact, shown

SERVERS = ""  # counted like a resource, under a name that none can have


class Quota:
    def __init__(self, pools: Mapping[str, Pool], nodes: Iterable[Node]) -> None:
        self.pools = pools
        self.used: dict[tuple[str, str], Amounts] = defaultdict(lambda: defaultdict(Decimal))  # by pool and tier
        self.running: dict[str, Amounts] = {}
        self.disk_held: dict[tuple[str, str], Decimal] = defaultdict(Decimal)  # by node and server
        self.disk_mib = {node.name: Decimal(node.disk_mib) for node in nodes if node.disk_mib is not None}

    def _tiers(self, request: PlacementRequest) -> Iterator[tuple[str, Tier, Amounts]]:
        """The free tier counts against the paid one too."""
        if name := request.rules.pool:
            pool = self.pools[name]
            if request.rules.tier == "free" and pool.free:
                yield f"the free tier of pool {name}", pool.free, self.used[name, "free"]
            yield f"pool {name}", pool, self.used[name, "paid"]

    def _count(self, request: PlacementRequest, amounts: Amounts, sign: int) -> None:
        for _where, _tier, used in self._tiers(request):
            for name, amount in amounts.items():
                used[name] += sign * amount

    def _growth(self, request: PlacementRequest) -> Amounts:
        new, old = {SERVERS: Decimal(1), **dict(request.amounts)}, self.running.get(request.name, {})
        return {name: new.get(name, Decimal(0)) - old.get(name, 0) for name in sorted({*new, *old})}

    def count_running(self, request: PlacementRequest, node: str, workload: Workload) -> None:
        """One that comes from another pool or tier counts as new. Facts that name no pool are believed.

        The members of a group add up to one server.
        """
        rest = (
            dict(request.amounts)
            if workload.pool is None
            else {name: exact(it) for name, it in workload.resources.items()}
        )
        if workload.pool in (None, request.rules.pool_and_tier):
            held = {"cpus": workload.cpus, "memory": workload.memory_mib, "gpus": len(workload.devices)}
            had = self.running.get(request.name, {})
            more = {**rest, **{name: exact(it) for name, it in held.items()}, SERVERS: Decimal(not had)}
            self.running[request.name] = {name: had.get(name, 0) + amount for name, amount in more.items()}
            self._count(request, more, 1)
        if request.rules.pool and node in self.disk_mib:
            self.disk_held[node, request.name] = rest.get("disk", Decimal(0))
            self.disk_mib[node] -= self.disk_held[node, request.name]

    def _more_disk(self, request: PlacementRequest, node: str) -> Decimal:
        return dict(request.amounts).get("disk", Decimal(0)) - self.disk_held.get((node, request.name), 0)

    def refuse(self, request: PlacementRequest) -> str | None:
        """Only growth is refused: a lowered quota evicts nothing."""
        growth = self._growth(request) if request.rules.pool else {}
        for where, tier, used in self._tiers(request):
            if growth[SERVERS] and tier.max_instances is not None and used[SERVERS] >= tier.max_instances:
                return f"{where} allows {tier.max_instances} instances (max_instances), and has {used[SERVERS]}."
            for name, limits in sorted(tier.resources.items()):
                more = growth.get(name, Decimal(0))
                if more > 0 and limits.total is not None and used[name] + more > exact(limits.total):
                    taken = f"{shown(name, used[name])} of its total of {shown(name, limits.total)} {name} in use"
                    return f"{where} has {taken}, and it needs {shown(name, more)} more."
        return None

    def refuse_disk(self, request: PlacementRequest, node: str) -> FitError | None:
        wanted, free = self._more_disk(request, node), self.disk_mib.get(node)
        if free is None or wanted <= max(free, Decimal(0)):
            return None
        left = max(free, Decimal(0))
        detail = f"{node} has {shown('disk', left)} of disk left, and {shown('disk', wanted)} is wanted"
        return FitError("too little disk", detail, float(1 - left / wanted))

    def shrinks(self, request: PlacementRequest) -> bool:
        return bool(request.rules.pool) and min(self._growth(request).values()) < 0

    def take(self, request: PlacementRequest, node: str, sign: int = 1) -> None:
        self.take_amounts(request, sign)
        self.take_disk(request, node, sign)

    def take_amounts(self, request: PlacementRequest, sign: int = 1) -> None:
        if request.rules.pool:
            self._count(request, self._growth(request), sign)

    def take_disk(self, request: PlacementRequest, node: str, sign: int = 1) -> None:
        if node in self.disk_mib:
            self.disk_mib[node] -= sign * self._more_disk(request, node)

    def vacate(self, node: str, name: str) -> None:
        if node in self.disk_mib:
            self.disk_mib[node] += self.disk_held.pop((node, name), 0)
