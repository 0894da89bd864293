"""The order of changes on one node: whoever frees something goes before whoever takes it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .._model.allocation import Allocation
from .._model.facts import Node
from .._model.instance import split_replica
from .node_state import NodeState, allocation_of, growth


@dataclass(frozen=True)
class Change:
    name: str
    old: Allocation | None
    new: Allocation | None
    phase: int = 0  # of the plan; nothing depends on a change of a later one


@dataclass(frozen=True)
class ChangeGroup:
    """Servers that stop, start and roll back together, once the servers in `after` have changed."""

    members: tuple[str, ...]
    after: frozenset[str]


def _freed(node: Node, change: Change) -> Iterator[str | int]:
    """In the words of NodeState.shortages."""
    takes_over = change.new.takes_over if change.new else None
    given_up = [allocation_of(node, it) for it in node.instances if it.foreign and it.name == takes_over]
    for less in given_up + ([growth(change.new, change.old)] if change.old else []):
        yield from (binding.id for binding in less.devices)
        yield from [less.port] if less.port else []
        yield from (name for name, amount in (("cpus", less.cpus), ("memory", less.memory_mib)) if amount)


def _waits(node: Node, changes: Sequence[Change]) -> Iterator[tuple[Change, Change]]:
    """(taker, giver), where the taker would not fit if all grew before any gave something up."""
    givers: dict[str | int, list[Change]] = defaultdict(list)
    peak = NodeState(node, None)
    for workload in node.instances:
        peak.take(workload.name, allocation_of(node, workload), foreign=workload.foreign)
    for change in changes:
        for what in _freed(node, change):
            givers[what].append(change)
        if change.new:
            peak.take(change.name, growth(change.old, change.new))
    for change in changes if givers else ():
        if change.new:
            own = list(filter(None, (change.old, growth(change.old, change.new))))
            for part in own:
                peak.release(change.name, part)
            for what, __ in peak.shortages(change.new, change.old):
                yield from ((change, it) for it in givers[what] if it is not change and it.phase <= change.phase)
            for part in own:
                peak.take(change.name, part)


def _needs(node: Node, changes: Sequence[Change]) -> dict[str, set[str]]:
    """For each change, those that free what it takes."""
    needs: dict[str, set[str]] = {change.name: set() for change in changes}
    for taker, giver in sorted(_waits(node, changes), key=lambda pair: (pair[0].phase, split_replica(pair[0].name))):
        needs[taker.name].add(giver.name)
        if giver.new is None and not needs[giver.name]:
            # A server that makes way is gone only once the first that takes its place is verified.
            needs[giver.name].add(taker.name)
    return needs


def _reachable(name: str, needs: Mapping[str, set[str]]) -> set[str]:
    seen, frontier = {name}, [name]
    while frontier:
        fresh = needs[frontier.pop()] - seen
        seen |= fresh
        frontier += fresh
    return seen


def order_changes(node: Node, changes: Sequence[Change]) -> list[ChangeGroup]:
    """Groups in the order to apply them. Removals that nobody waits for come last."""
    if not any(it.old or (it.new and it.new.takes_over) for it in changes):  # nothing is freed
        return [ChangeGroup((name,), frozenset()) for name in sorted((it.name for it in changes), key=split_replica)]
    needs = _needs(node, changes)
    reach = {name: _reachable(name, needs) for name in needs}
    groups = set()
    for name, reached in reach.items():
        members = sorted((other for other in reached if name in reach[other]), key=split_replica)
        groups.add(ChangeGroup(tuple(members), frozenset(reached.difference(members))))
    removed = {change.name for change in changes if change.new is None}
    return sorted(
        groups,
        # A group reaches strictly more than any group that it waits for.
        key=lambda it: (
            removed.issuperset(it.members),
            bool(it.after) * len(reach[it.members[0]]),
            split_replica(it.members[0]),
        ),
    )


def idle_removals(node: Node, changes: Sequence[Change]) -> list[str]:
    """The removals that make way for nothing."""
    needs = _needs(node, changes)
    return [change.name for change in changes if change.new is None and not needs[change.name]]
