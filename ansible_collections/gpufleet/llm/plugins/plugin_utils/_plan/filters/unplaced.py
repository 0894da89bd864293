"""Why servers found no node. Nodes that fail alike are counted together, and only the nearest is looked at closely."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ....module_utils._allocate.fit_errors import FitError, barred, summarise
from ....module_utils._allocate.requests import NodeSelector, PlacementRequest
from ....module_utils._allocate.scarcity import RequestClass
from ....module_utils._allocate.slots import is_named
from ....module_utils._model.allocation import Allocation
from ....module_utils._model.facility import Hold
from ..packing.bins import Bin, Group
from ..packing.device_state import DeviceState
from ..packing.packer import Packer

Counted = list[tuple[FitError, int]]


def on_hold(node: str, hold: Hold) -> FitError:
    state = ("drained" if hold.drain else "on hold") + (f" ({hold.reason})" if hold.reason else "")
    return FitError(state, f"{node} is {state}", 10**4, "are")


class FitErrors:
    """`packer` must be fresh: its bins show the rooms as they are."""

    def __init__(self, packer: Packer, holds: Mapping[str, Hold], displaced: Mapping[str, FitError]) -> None:
        self.packer, self.allocator, self.holds, self.displaced = packer, packer.allocator, holds, displaced
        self._closed: dict[NodeSelector, Counted] = {}
        self._card_lacks: dict[tuple[RequestClass, DeviceState], tuple[object, float]] = {}

    def explain(self, requests: Sequence[PlacementRequest]) -> Iterator[tuple[str, str]]:
        limits = self.allocator.limits
        for group in self.packer.groups_of(requests):
            why = (limits and limits.quota.refuse(group.example)) or summarise(self._fit_errors(group))
            yield from ((request.name, why) for request in group.members)

    def _closed_to(self, request: PlacementRequest) -> Counted:
        """The nodes that it may not have, whatever is free there."""
        if request.selector not in self._closed:
            names = [request.selector.node] if request.selector.node else list(self.allocator.node_states)
            self._closed[request.selector] = [
                (error, 1)
                for name in names
                if (
                    error := barred(request, self.allocator.node_states[name].node)
                    or (on_hold(name, self.holds[name]) if name in self.holds else None)
                )
            ]
        return self._closed[request.selector]

    def _card_lack(self, group: Group, state: DeviceState) -> tuple[object, float]:
        """What decks that lack cards in the same way have in common, and how far this one is from fitting."""
        request_class = group.request_class
        if (request_class, state) not in self._card_lacks:
            device, (count, offers) = request_class.example.server.device_requests[0], request_class.device_requests[0]
            named = [it for it in {candidate.type for candidate in state.candidates} if is_named(device, it.example)]
            candidates = [candidate for candidate in state.candidates if candidate.type in offers]
            fitting = sum(candidate.has(offers[candidate.type]) for candidate in candidates)
            alike = (
                bool(named),
                bool(candidates) or not all(request_class.example.unfit(it.example) for it in named),
                fitting >= count,
            )
            roomiest = max((candidate.free_mib / candidate.type.total_mib for candidate in candidates), default=0)
            self._card_lacks[request_class, state] = (
                state if len(request_class.device_requests) > 1 else alike,
                -fitting - roomiest,
            )
        return self._card_lacks[request_class, state]

    def _lacks(self, group: Group) -> Iterator[tuple[object, float, Bin, int]]:
        """(what is lacking, by how much, a bin, how many bins)."""
        for state, by_free in self.packer.index.states.items():
            if group.moves.selector not in state.selectors:
                continue
            for (cpus, memory_mib), bins in by_free.items():
                (first,) = itertools.islice(bins, 1)
                if not group.moves[state]:
                    yield (*self._card_lack(group, state), first, len(bins))
                elif cpus < group.cpus:
                    yield "cpus", -cpus, first, len(bins)
                elif memory_mib < group.memory_mib:
                    yield "memory", -memory_mib, first, len(bins)
                else:
                    yield from ((it, 0, it, 1) for it in bins)

    def _fit_errors(self, group: Group) -> Counted:
        counts: Counter[object] = Counter()
        nearest: dict[object, tuple[float, Bin]] = {}
        for lack, distance, it, bins in self._lacks(group):
            counts[lack] += bins
            if lack not in nearest or distance < nearest[lack][0]:
                nearest[lack] = distance, it
        found = [(self._fit_error(group, it), counts[lack]) for lack, (__, it) in nearest.items()]
        # Its own node says best why it cannot stay; but it is counted once.
        if group.avoid and (own := self.displaced.get(group.example.name)) and len(self.allocator.node_states) == 1:
            return [(own, 1)]
        return [*self._closed_to(group.example), *found]

    def _fit_error(self, group: Group, it: Bin) -> FitError:
        request, limits = group.example, self.allocator.limits
        if it.name == group.avoid and request.name in self.displaced:
            return self.displaced[request.name]
        moves = group.moves[it.state] if group.cpus <= it.cpus and group.memory_mib <= it.memory_mib else ()
        if limits and moves and (error := limits.refuse(request, it.name, it.cards(moves[0].slots))):
            return error  # type: ignore[no-any-return]
        fit = self.allocator.fit(request, it.name)
        if isinstance(fit, Allocation):
            return FitError(
                "room only after this plan", f"{it.name} has room once the other changes are made; run again", 0
            )
        return fit
