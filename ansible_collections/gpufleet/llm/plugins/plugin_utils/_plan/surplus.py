"""A surplus replica serves while one that is to stay is missing, which starts beside it if there is room."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Set

from ...module_utils._allocate.allocator import Replica
from ...module_utils._allocate.requests import PlacementRequest
from ...module_utils._model.instance import split_replica
from .placement import Placement
from .rollout.waves import Where

_MOST_TRIALS = 12  # each places the whole fleet


def _of(instances: Iterable[str], servers: Set[Where]) -> set[Where]:
    names = {split_replica(it)[0] for it in instances}
    return {it for it in servers if split_replica(it[1])[0] in names}


def _halves(group: list[Where]) -> list[list[Where]]:
    return [group[: len(group) // 2], group[len(group) // 2 :]] if len(group) > 1 else []


def _harm(requests: Sequence[PlacementRequest], placement: Placement) -> tuple[list[int], int]:
    """The priorities of the unplaced, highest first, and how many servers leave volumes behind."""
    current = ((placement.current.get(name), it.node) for name, it in placement.allocations.items())
    moved = (old.workload.spec or {} for old, node in current if old and old.node.name != node)
    unplaced = sorted((it.rules.priority for it in requests if it.name in placement.unplaced), reverse=True)
    return unplaced, sum(bool(spec.get("volumes")) for spec in moved)


def _by_worth(standing_in: Set[Where], without: Placement, beside: Placement) -> list[Where]:
    """One of each instance comes first. Of those, an instance's last hope leads, and one that blocks its own trails."""
    first = {split_replica(it[1])[0]: it for it in sorted(standing_in, reverse=True)}
    spare = standing_in - set(first.values())
    last_hope, blocking = _of(without.unplaced, standing_in), _of(beside.unplaced, standing_in)
    return sorted(standing_in, key=lambda it: (it in spare, it not in last_hope, it in blocking, it))


def place_beside_surplus(
    place: Callable[[Set[Where]], Placement],
    requests: Sequence[PlacementRequest],
    replicas: Sequence[Replica],
    leaving: Sequence[Replica],
) -> Placement:
    """`place` is told the servers whose room it may give away."""
    going = {it.where for it in leaving}
    serving = {it.where for it in leaving if it.workload.is_serving}
    there = {it.workload.name for it in replicas}
    standing_in = _of((it.name for it in requests if it.name not in there), serving) if serving else set()
    beside = place(going - standing_in)
    if not standing_in or not any(_harm(requests, beside)):
        return beside
    best = place(going)
    if _harm(requests, best) >= _harm(requests, beside):
        return beside
    groups = _halves(_by_worth(standing_in, best, beside))
    for __ in range(_MOST_TRIALS):  # take back those whose room is not needed
        if not groups:
            break
        group = groups.pop(0)
        trial = place(going.difference(group))
        if _harm(requests, trial) <= _harm(requests, best):
            best, going = trial, going.difference(group)
        else:
            groups[:0] = _halves(group)
    return best
