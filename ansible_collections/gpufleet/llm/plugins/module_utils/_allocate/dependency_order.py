"""The order of changes on one node: whoever frees something goes before whoever takes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._model.allocation import Allocation
from .._model.facts import Node
from .._model.instance import split_replica
from .devices import diff_devices
from .slots import Claim, has_room, slots_of


@dataclass(frozen=True)
class Change:
    name: str
    old: Allocation | None
    new: Allocation | None


@dataclass(frozen=True)
class ChangeGroup:
    """Servers that stop, start and roll back together, once the servers in `after` have changed."""

    members: tuple[str, ...]
    after: frozenset[str]


def _card_needs(node: Node, changes: Sequence[Change]) -> set[tuple[str, str]]:
    diffs = {c.name: diff_devices(c.old.devices if c.old else (), c.new.devices if c.new else ()) for c in changes}
    needs = set()
    for slot in slots_of(node.gpus):
        givers = [name for name, diff in diffs.items() if any(binding.id == slot.id for binding in diff.detach)]
        taken = [Claim(name, new) for name, diff in diffs.items() for new in diff.attach if new.id == slot.id]
        held = [Claim(h.name, old, h.foreign) for h in node.instances for old in h.devices if old.id == slot.id]
        for claim in taken if givers else ():
            others = [other for other in held + taken if other.workload != claim.workload]
            if not has_room(claim.binding, slot.memory_mib, others):
                needs |= {(claim.workload, giver) for giver in givers}
    return needs


def _size_needs(node: Node, changes: Sequence[Change], amount: str) -> set[tuple[str, str]]:
    growth = {change.name: getattr(change.new, amount, 0) - getattr(change.old, amount, 0) for change in changes}
    peak = sum(getattr(workload, amount) for workload in node.instances) + sum(max(0, more) for more in growth.values())
    if getattr(node, amount) is None or peak <= getattr(node, amount):
        return set()
    return {(taker, giver) for taker in growth if growth[taker] > 0 for giver in growth if growth[giver] < 0}


def _needs(node: Node, changes: Sequence[Change]) -> dict[str, set[str]]:
    """For each change, those that free what it takes."""
    ports = {change.old.port: change.name for change in changes if change.old and change.old.port}
    pairs = {(change.name, ports[change.new.port]) for change in changes if change.new and change.new.port in ports}
    pairs |= _card_needs(node, changes) | _size_needs(node, changes, "cpus") | _size_needs(node, changes, "memory_mib")
    removed = {change.name for change in changes if change.new is None}
    needs: dict[str, set[str]] = {change.name: set() for change in changes}
    for taker, giver in sorted(pairs, key=lambda pair: split_replica(pair[0])):
        needs[taker].add(giver)
        if giver in removed and not needs[giver]:
            # A server that makes way is gone only once the first that takes its place is verified.
            needs[giver].add(taker)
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
    if all(change.old is None for change in changes):  # nothing is freed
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
