"""The running account of what each pool's servers have together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

from ....module_utils._allocate.fit_errors import Refusal
from ....module_utils._allocate.requests import Demand
from ....module_utils._model.facts import Holder, Node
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

    def _tiers(self, demand: Demand) -> Iterator[tuple[str, Tier, Amounts]]:
        """The free tier counts against the paid one too."""
        if name := demand.rules.pool:
            pool = self.pools[name]
            if demand.rules.tier == "free" and pool.free:
                yield f"the free tier of pool {name}", pool.free, self.used[name, "free"]
            yield f"pool {name}", pool, self.used[name, "paid"]

    def _count(self, demand: Demand, amounts: Amounts, sign: int) -> None:
        for _where, _tier, used in self._tiers(demand):
            for name, amount in amounts.items():
                used[name] += sign * amount

    def _growth(self, demand: Demand) -> Amounts:
        new, old = {SERVERS: Decimal(1), **dict(demand.amounts)}, self.running.get(demand.name, {})
        return {name: new.get(name, Decimal(0)) - old.get(name, 0) for name in sorted({*new, *old})}

    def count_running(self, demand: Demand, node: str, holder: Holder) -> None:
        """One that comes from another pool or tier counts as new. Facts that name no pool are believed."""
        rest = (
            dict(demand.amounts) if holder.pool is None else {name: exact(it) for name, it in holder.resources.items()}
        )
        if holder.pool in (None, demand.rules.pool_and_tier):
            held = {"cpus": holder.cpus, "memory": holder.memory_mib, "gpus": len(holder.devices), SERVERS: 1}
            self.running[demand.name] = {**rest, **{name: exact(it) for name, it in held.items()}}
            self._count(demand, self.running[demand.name], 1)
        if demand.rules.pool and node in self.disk_mib:
            self.disk_held[node, demand.name] = rest.get("disk", Decimal(0))
            self.disk_mib[node] -= self.disk_held[node, demand.name]

    def _more_disk(self, demand: Demand, node: str) -> Decimal:
        return dict(demand.amounts).get("disk", Decimal(0)) - self.disk_held.get((node, demand.name), 0)

    def refuse(self, demand: Demand) -> str | None:
        """Only growth is refused: a lowered quota evicts nothing."""
        growth = self._growth(demand) if demand.rules.pool else {}
        for where, tier, used in self._tiers(demand):
            if growth[SERVERS] and tier.max_instances is not None and used[SERVERS] >= tier.max_instances:
                return f"{where} allows {tier.max_instances} instances (max_instances), and has {used[SERVERS]}."
            for name, limits in sorted(tier.resources.items()):
                more = growth.get(name, Decimal(0))
                if more > 0 and limits.total is not None and used[name] + more > exact(limits.total):
                    taken = f"{shown(name, used[name])} of its total of {shown(name, limits.total)} {name} in use"
                    return f"{where} has {taken}, and it needs {shown(name, more)} more."
        return None

    def refuse_disk(self, demand: Demand, node: str) -> Refusal | None:
        wanted, free = self._more_disk(demand, node), self.disk_mib.get(node)
        if free is None or wanted <= max(free, Decimal(0)):
            return None
        left = max(free, Decimal(0))
        detail = f"{node} has {shown('disk', left)} of disk left, and {shown('disk', wanted)} is wanted"
        return Refusal("too little disk", detail, float(1 - left / wanted))

    def shrinks(self, demand: Demand) -> bool:
        return bool(demand.rules.pool) and min(self._growth(demand).values()) < 0

    def take(self, demand: Demand, node: str, sign: int = 1) -> None:
        if demand.rules.pool:
            self._count(demand, self._growth(demand), sign)
        if node in self.disk_mib:
            self.disk_mib[node] -= sign * self._more_disk(demand, node)

    def vacate(self, node: str, name: str) -> None:
        if node in self.disk_mib:
            self.disk_mib[node] += self.disk_held.pop((node, name), 0)
