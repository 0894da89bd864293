"""Why a server can be given no node, whatever is free."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....module_utils._allocate.allocator import Replica
from ....module_utils._allocate.fit_errors import FitError, barred
from ....module_utils._allocate.requests import NodeSelector, PlacementRequest
from ....module_utils._allocate.steps import protected
from ....module_utils._model.facility import Hold
from ....module_utils._model.facts import Node
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.schema import suggest
from ..rollout.routing import Router
from .unplaced import on_hold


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
        if self.router.is_routed((old.node.name, request.name)):
            others = (it for it in self.nodes.values() if it.reachable and not shut_out(request, it, self.holds))
            if not all(self.router.would_reach(request.server, node) for node in others):
                return "the gateway would lose it. Give it bind: private, and allow_from with the gateway's address."
        return None
