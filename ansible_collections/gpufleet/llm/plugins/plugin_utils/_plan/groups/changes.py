"""What is to become of one group, and the order of such changes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ....module_utils._allocate.differences import differences
from ....module_utils._allocate.requests import PlacementRequest
from ....module_utils._allocate.steps import interrupts, steps_for
from ....module_utils._model.allocation import Allocation
from ....module_utils._model.facts import Workload
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.instance import split_replica
from ....module_utils._model.orders import Step
from ....module_utils._model.server import Server
from ....module_utils._model.staging import Staging
from ..rollout.waves import StagedChange, Wave, Where, at_once
from .formations import Formation


@dataclass(frozen=True)
class GroupChange:
    owner: str
    request: PlacementRequest
    allocations: Sequence[Allocation]  # by rank
    old: Formation | None
    staging: Staging | None = None  # None if no member needs a new generation
    stopping: Sequence[Formation] = ()  # what stops before it starts, and comes back if it fails
    departing: Sequence[Formation] = ()  # its other copies, which go once it serves

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def olds(self) -> dict[str, Workload]:
        """By node, the member that a new one succeeds."""
        here = self.stopping if self.staging else [it for it in [self.old] if it]
        return {node: one.workload for it in here if it.name == self.name for node, one in it.members.items()}

    @property
    def wheres(self) -> list[Where]:
        stopping = (where for it in self.stopping for where in it.wheres)
        return list(dict.fromkeys((*((it.node, self.name) for it in self.allocations), *stopping)))

    @property
    def is_disruptive(self) -> bool:
        server, olds = self.request.server, self.olds
        if self.staging:
            return self.old is not None
        return any(interrupts(self.owner, server, olds[it.node], it) for it in self.allocations)

    @property
    def steps(self) -> list[Step]:
        server, olds, old = self.request.server, self.olds, self.old
        moves = self.staging and old and old in self.departing
        sources = list(old.members)[: len(self.allocations)] if old and moves else []
        reason = "; ".join(differences(self.owner, server, old.first.workload)) if old and moves else None
        steps = []
        for it, source in zip_longest(self.allocations, sources):
            move = [Step("move", self.name, it.node, source=source, reason=reason or None)] if source else None
            steps += move if move and it.node not in olds else steps_for(self.owner, server, olds.get(it.node), it)
        kept = {(node, self.name) for node in (*(it.node for it in self.allocations), *(it.source for it in steps))}
        gone = (where for it in (*self.stopping, *self.departing) for where in it.wheres if where not in kept)
        return steps + [Step("remove", name, node) for node, name in gone]


def _staged(change: GroupChange, staging: Staging) -> StagedChange:
    def was_up(it: Formation) -> bool:
        is_interrupted = any(one.workload.status == "interrupted" for one in it.members.values())
        return it.is_whole and (it.serves or is_interrupted)

    restored = [member for it in change.stopping if was_up(it) for member in it.members.values()]
    timeouts = [(it.workload.spec or {}).get("ready_timeout", Server().ready_timeout) for it in restored]
    return StagedChange(staging, tuple(change.wheres), frozenset(it.where for it in restored), max(timeouts, default=0))


def waves_of(fleet: Fleet, changes: Sequence[GroupChange], stuck: Mapping[str, int]) -> Iterator[Wave]:
    """In the order in which they were placed wherever two meet on a node, or may share a budget."""
    plain, staged = Wave(), defaultdict[int, Wave](Wave)
    busy: dict[str, Counter[int]] = defaultdict(Counter)  # by instance and wave, the replicas that are out
    after: dict[str, int] = defaultdict(int)  # by node, the first wave that is open to it
    floor = 0
    for change in changes:
        departures = [where for it in change.departing for where in it.wheres]
        if change.staging is None:
            plain.changes.extend(dict.fromkeys((it.node, change.name) for it in change.steps if it.action != "remove"))
            plain.departures.extend(departures)
            continue
        instance, nodes = split_replica(change.name)[0], {node for node, __ in (*change.wheres, *departures)}
        wave = max([floor, *(after[it] for it in nodes), *busy[instance]])
        if (
            change.old
            and change.old.serves
            and busy[instance][wave] >= at_once(fleet, instance, stuck.get(instance, 0))
        ):
            wave += 1
        busy[instance][wave] += 1
        after.update(dict.fromkeys(nodes, wave + 1))
        if fleet.facility.budgets and (change.stopping or change.departing):
            floor = wave + 1
        staged[wave].changes.extend(change.wheres)
        staged[wave].departures.extend(departures)
        staged[wave].staged.append(_staged(change, change.staging))
    yield from [plain] if plain.names else ()
    yield from (staged[it] for it in sorted(staged))
