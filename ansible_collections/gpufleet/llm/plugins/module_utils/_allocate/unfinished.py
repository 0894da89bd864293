"""What a killed run has left. Any orders end that first, so a plan starts from what it will come to."""

from __future__ import annotations

from .._model.facts import INTERRUPTED, Node, Workload
from .._model.schema import evolve


def is_unfinished(workload: Workload) -> bool:
    return workload.status == "interrupted" or (workload.status != "changing" and bool(workload.pending_port))


def _recovered(workload: Workload) -> Workload:
    spec = workload.spec or {}
    alone = evolve(workload, pending=(), pending_port=None, twice=False)
    if workload.spec:
        alone = evolve(alone, cpus=spec.get("cpus", 0), memory_mib=spec.get("memory", 0))
    if workload.status != "interrupted" or not workload.is_serving:
        return alone
    return evolve(alone, status="running", drift=tuple(it for it in workload.drift if it != INTERRUPTED))


def as_recovered(owner: str, node: Node) -> Node:
    left = [it for it in node.instances if it.owner == owner and is_unfinished(it)]
    if not left:
        return node
    staying = tuple(
        _recovered(it) if it in left else it for it in node.instances if not (it in left and it.provisional)
    )
    freed = {it.port if it.provisional else it.pending_port for it in left} - {it.port for it in staying}
    return evolve(node, instances=staying, listening=tuple(it for it in node.listening if it not in freed))
