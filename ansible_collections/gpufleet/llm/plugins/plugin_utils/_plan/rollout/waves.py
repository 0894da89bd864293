"""The order of a rollout across nodes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ....module_utils._allocate.dependency_order import Change, ChangeGroup, order_changes
from ....module_utils._model.allocation import Allocation
from ....module_utils._model.facts import Node
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.instance import Instance, split_replica
from ....module_utils._model.staging import Staging

Where = tuple[str, str]  # a node and a server


@dataclass(frozen=True)
class StagedChange:
    """Servers on several nodes that change as one, or not at all."""

    staging: Staging
    servers: tuple[Where, ...]
    restore: frozenset[Where] = frozenset()  # those that undoing it starts again
    restore_s: float = 0  # how long they may take


@dataclass(frozen=True)
class Wave:
    changes: list[Where] = field(default_factory=list)
    departures: list[Where] = field(default_factory=list)  # removed once the changes are verified
    staged: list[StagedChange] = field(default_factory=list)  # all of its changes or none; no two on one node

    @property
    def names(self) -> list[str]:
        return sorted({name for __, name in (*self.changes, *self.departures)}, key=split_replica)


@dataclass(frozen=True)
class Work:
    """What is to be put in order."""

    changes: Mapping[str, Sequence[Change]]  # by node
    disruptive: Collection[str]  # servers that restart, move or are removed
    down: Collection[str]  # those of them that do not answer anyway
    stuck: Counter[str]  # by instance, the replicas that are down and stay so
    phases: Mapping[str, int]
    left_behind: Sequence[Where]  # old copies of servers that have another allocation
    freeing: Collection[Where]  # removals whose power a later phase needs


def at_once(fleet: Fleet, instance: str, stuck: int) -> int:
    """How many of its replicas may be out in one wave, beside those that are down and stay so."""
    rules = fleet.instances.get(instance, Instance())
    most = rules.max_unavailable or fleet.max_unavailable
    return max(1, (most if isinstance(most, int) else most.of(rules.replicas)) - stuck)


class _Timetable:
    def __init__(self, fleet: Fleet, work: Work) -> None:
        self.fleet, self.work = fleet, work
        self.wave_of: dict[Where, int] = {}
        self.floor = self.end = 0  # the present phase's first wave; the first that nothing is in
        self.busy: dict[str, Counter[int]] = defaultdict(Counter)  # by instance and wave, the replicas that are out
        self.first_open: dict[str, int] = defaultdict(int)

    def _at_once(self, instance: str) -> int:
        return at_once(self.fleet, instance, self.work.stuck[instance])

    def add(self, node: str, group: ChangeGroup) -> None:
        out = [name for name in group.members if name in self.work.disruptive]
        wanted = Counter(split_replica(name)[0] for name in out if name not in self.work.down)
        after = (self.wave_of.get((node, name), 0) for name in group.after)
        wave = max([self.floor, *after, *(self.first_open[instance] for instance in wanted)])
        # Replicas that swap cards change together, however many they are.
        while any(0 < self.busy[it][wave] > self._at_once(it) - count for it, count in wanted.items()):
            wave += 1
        for instance in (split_replica(name)[0] for name in out):
            self.busy[instance][wave] += 1
            self.first_open[instance] = max(self.first_open[instance], wave)
        self.wave_of.update({(node, name): wave for name in group.members})
        self.end = max(self.end, wave + 1)


def make_waves(fleet: Fleet, nodes: Mapping[str, Node], work: Work) -> list[Wave]:
    """At most `max_unavailable` replicas of an instance a wave; dependencies in order; idle removals last."""
    groups: list[tuple[int, str, ChangeGroup]] = []
    idle: list[Where] = []
    for node, changes in sorted(work.changes.items()):
        removed = {change.name for change in changes if change.new is None}
        for group in order_changes(nodes[node], changes):
            if removed.issuperset(group.members):
                idle += [(node, name) for name in group.members]
            else:
                groups.append((max(work.phases.get(name, 0) for name in (*group.members, *group.after)), node, group))

    def turn(item: tuple[int, str, ChangeGroup]) -> tuple[object, ...]:
        phase, __, group = item
        first = group.members[0]
        return phase, bool(group.after), () if group.after else (first not in work.down, split_replica(first))

    table, phase_starts = _Timetable(fleet, work), {}
    # Stable, so on each node a group still follows those that it waits for.
    for phase, node, group in sorted(groups, key=turn):
        if phase not in phase_starts:
            table.floor = table.end = phase_starts[phase] = max(table.end, bool(phase))
        table.add(node, group)
    waves: dict[int, Wave] = defaultdict(Wave)
    arrival = {}
    for where, number in sorted(table.wave_of.items(), key=lambda item: split_replica(item[0][1])):
        waves[number].changes.append(where)
        arrival[where[1]] = number
    before_later_phases = min((start for phase, start in phase_starts.items() if phase), default=table.end + 1) - 1
    for where in work.left_behind:
        waves[arrival.get(where[1], before_later_phases)].departures.append(where)
    for where in idle:
        waves[before_later_phases if where in work.freeing else table.end].departures.append(where)
    return [waves[number] for number in sorted(waves)]


def after_surges(
    waves: Sequence[Wave],
    nodes: Mapping[str, Node],
    changes: Mapping[str, Sequence[Change]],
    surging: Mapping[str, Allocation],
) -> Iterator[Wave]:
    """A predecessor runs until its wave ends, so whoever takes its place goes in a later one."""
    successors = {(it.node, name): it for name, it in surging.items()}
    needs: dict[Where, set[Where]] = {}
    for node in {it.node for it in surging.values()}:
        here = [replace(it, new=successors.get((node, it.name), it.new)) for it in changes[node]]
        for group in order_changes(nodes[node], here):
            needs.update({(node, name): {(node, it) for it in group.after} for name in group.members})
    for wave in waves:
        retiring = {it for it in wave.changes if it in successors}
        parts: dict[int, list[Where]] = defaultdict(list)
        for where in wave.changes:
            parts[len(retiring.intersection(needs.get(where, ())))].append(where)
        *first, last = [parts[it] for it in sorted(parts)] or [[]]
        yield from map(Wave, first)
        yield Wave(last, wave.departures)
