"""How a change across nodes ends that a killed run has left: it is made if its leader has committed, else undone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....module_utils._allocate.allocator import Replica, replicas_of
from ....module_utils._model.facts import NO_ANSWER, Node, Workload
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.instance import split_replica
from ....module_utils._model.schema import evolve
from ....module_utils._model.staging import COMMIT, HALT, UNDO, Staging
from ..limits.domains import holds_by_node
from ..plan import labelled
from ..rollout.waves import StagedChange, Where
from .formations import laid_over


class Resumed(NamedTuple):
    facts: Sequence[Node]  # with what is to be committed as if it were
    stages: tuple[tuple[str, StagedChange], ...] = ()
    in_doubt: Mapping[str, str] = {}  # by instance, why it must stay as it is


def unread_nodes(fleet: Fleet, nodes: Mapping[str, Node]) -> set[str]:
    """Those that could not be read, and are not given up by a drain."""
    unread = [node for node in nodes.values() if not node.reachable]
    holds = holds_by_node(fleet.facility, unread)
    return {it.name for it in unread if not (it.name in holds and holds[it.name].drain)}


def _is_committed(owner: str, staging: Staging, leader: Node | None) -> bool:
    own = (it for it in (leader.instances if leader else ()) if (it.owner, it.name) == (owner, staging.name))
    return any(it.made_by == staging and it.verified_at and not it.staged for it in own)


def _successor(replica: Replica) -> Workload | None:
    old = replica.workload
    return next((it for it in replica.node.successors if (it.owner, it.name) == (old.owner, old.name)), None)


def _broken(replicas: Sequence[Replica]) -> list[Replica]:
    """The members of each group of which one has been stopped."""
    members = [it for it in replicas if it.workload.member and not it.workload.provisional]
    names = {it.workload.name for it in members if not it.workload.is_serving}
    return [it for it in members if it.workload.name in names]


def resume(fleet: Fleet, facts: Sequence[Node]) -> Resumed:
    staged: dict[Staging, list[Replica]] = defaultdict(list)
    for it in replicas_of(fleet.name, facts):
        if it.workload.staged:
            staged[it.workload.staged].append(it)
    if not staged:
        return Resumed(facts)
    nodes = labelled(fleet, facts)
    unread, stages, in_doubt = unread_nodes(fleet, nodes), [], {}
    overlay: dict[Where, Workload | None] = {}
    for staging, replicas in staged.items():
        change = StagedChange(staging, tuple(it.where for it in replicas))
        if staging.leader in unread or any(it.workload.status == "changing" for it in replicas):
            why = (
                f"only {staging.leader} can tell how an earlier change of {staging.name} ends. Run again when it does."
            )
            in_doubt.update({split_replica(it.workload.name)[0]: why for it in replicas})
            overlay.update({it.where: evolve(it.workload, status="changing") for it in replicas})
        elif _is_committed(fleet.name, staging, nodes.get(staging.leader)):
            stages.append((COMMIT, change))
            overlay.update({it.where: _successor(it) for it in replicas})
        else:
            broken = _broken(replicas)
            stages += [(HALT, StagedChange(staging, tuple(it.where for it in broken))), (UNDO, change)]
            serving = (it for it in broken if it.workload.is_serving)
            overlay.update({it.where: evolve(it.workload, drift=(*it.workload.drift, NO_ANSWER)) for it in serving})
    return Resumed(laid_over(fleet.name, facts, overlay), tuple(stages), in_doubt)
