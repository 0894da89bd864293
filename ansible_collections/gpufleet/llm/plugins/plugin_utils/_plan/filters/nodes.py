"""Why a server can be given no node, whatever is free."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....module_utils._allocate.allocator import Replica
from ....module_utils._allocate.fit_errors import FitError
from ....module_utils._allocate.requests import NodeSelector, PlacementRequest
from ....module_utils._allocate.steps import protected
from ....module_utils._model.facility import Hold
from ....module_utils._model.facts import Node
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.schema import suggest
from ....module_utils._model.server import spec_hash
from ..rollout.routing import Router


def barred(request: PlacementRequest, node: Node) -> FitError | None:
    """Why its own `node` and `selector` keep it off a node."""
    if request.selector.node not in (None, node.name):
        return FitError("another name", f"{node.name} is not {request.selector.node}", 10**6)
    for label, value in request.selector.labels:
        if node.labels.get(label) != value:
            return FitError(f"no label {label}={value}", f"{node.name} has no label {label}={value}", 10**5)
    return None


def on_hold(node: str, hold: Hold) -> FitError:
    state = ("drained" if hold.drain else "on hold") + (f" ({hold.reason})" if hold.reason else "")
    return FitError(state, f"{node} is {state}", 10**4, "are")


def shut_out(request: PlacementRequest, node: Node, holds: Mapping[str, Hold]) -> FitError | None:
    """Why it may not even stay on a node."""
    hold = holds.get(node.name)
    return barred(request, node) or (on_hold(node.name, hold) if hold and hold.drain else None)


class NodeFilters:
    def __init__(
        self,
        fleet: Fleet,
        nodes: Sequence[Node],
        holds: Mapping[str, Hold],
        current: Mapping[str, Replica],
        displaced: Mapping[str, FitError],
    ) -> None:
        self.nodes, self.holds, self.current, self.displaced = {it.name: it for it in nodes}, holds, current, displaced
        self.router, self.unread = Router(fleet, self.nodes), [node for node in nodes if not node.reachable]
        self._hidden: dict[NodeSelector, list[str]] = {}

    def why(self, request: PlacementRequest) -> str | None:
        pinned, old = request.rules.node, self.current.get(request.name)
        if pinned and pinned not in self.nodes:
            return f'there is no node "{pinned}". {suggest(pinned, self.nodes, "nodes")}'
        if request.selector not in self._hidden:
            self._hidden[request.selector] = [it.name for it in self.unread if not shut_out(request, it, self.holds)]
        hidden = self._hidden[request.selector]
        if pinned and not self.nodes[pinned].reachable and not hidden:
            return f"its node {pinned} is drained or lacks its labels, and could not be read."
        if hidden and (pinned or not old):
            return (
                f"it may already run on {', '.join(hidden[:5])}, which could not be read. Run again when every node "
                "answers, or pin it with `node`. For a node that is gone, add a hold with drain: true."
            )
        if old and len(self.nodes) > 1 and (tie := self._tie(request, old)):
            return f"it would have to leave {old.node.name} ({self.displaced[request.name].detail}), but {tie}"
        return None

    def _tie(self, request: PlacementRequest, old: Replica) -> str | None:
        if old.workload.protect:
            return protected(request.name)
        error = self.displaced[request.name]
        if error.filter == "runtime":
            return "it could not be removed there. Mend the runtime, or drain the node."
        if error.filter or error.refuses_its_cards:  # which may well pass
            if old.workload.spec_hash == spec_hash(request.server, str(old.workload.owner)):
                return "its spec has not changed. Mend the node, or drain it."
            if request.server.volumes and (old.workload.spec or {}).get("volumes"):
                return "its volumes would stay behind. Mend the node, or drain it."
        if self.router.is_routed((old.node.name, request.name)):
            others = (it for it in self.nodes.values() if it.reachable and not shut_out(request, it, self.holds))
            if not all(self.router.would_reach(request.server, node) for node in others):
                return "the gateway would lose it. Give it bind: private, and allow_from with the gateway's address."
        return None
