"""Why servers found no node. Nodes that fail alike are counted together, and only the nearest is looked at closely."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ....module_utils._allocate.fit_errors import MOST_REASONS, FitError, summarise
from ....module_utils._allocate.requests import NodeSelector, PlacementRequest
from ....module_utils._allocate.scarcity import CardType, RequestClass
from ....module_utils._allocate.slots import binding_for, is_named
from ....module_utils._model.allocation import Allocation
from ....module_utils._model.facility import Hold
from ..packing.bin_sets import BinSet, size_of, union
from ..packing.bins import Bin, Group
from ..packing.packer import Packer
from .nodes import barred, on_hold

Counted = list[tuple[FitError, int]]
_LIMITED = FitError("room, but a limit or a port in the way", "", 10**7)


def _on_any_vendor(request: PlacementRequest) -> PlacementRequest:
    return next(it for it in request.variants if not it.shunned)


class FitErrors:
    """`packer` must have nothing that is not committed."""

    def __init__(self, packer: Packer, holds: Mapping[str, Hold], displaced: Mapping[str, FitError]) -> None:
        self.packer, self.allocator, self.index = packer, packer.allocator, packer.index
        self.holds, self.displaced = holds, displaced
        self._closed: dict[NodeSelector, Counted] = {}
        self._served: dict[RequestClass, BinSet] = {}

    def explain(self, requests: Sequence[PlacementRequest]) -> Iterator[tuple[str, str]]:
        limits = self.allocator.limits
        # The last variant asks least of a card, so its reasons are the true ones.
        groups = self.packer.groups_of(list(map(_on_any_vendor, requests)))
        looks = max(MOST_REASONS, (len(self.index.bins) + len(self.allocator.requests)) // len(groups))
        said: dict[object, str] = {}
        for group in groups:
            # Groups that differ only in priority or in what they prefer fail alike.
            it = group.example
            alike = group.request_class, group.cpus, group.memory_mib, group.ports, it.server.watts
            key = group if group.avoid or it.rules.pool else alike
            if key not in said:
                said[key] = (limits and limits.quota.refuse(it)) or summarise(self._fit_errors(group, looks))
            yield from ((request.name, said[key]) for request in group.members)

    def _closed_to(self, request: PlacementRequest) -> Counted:
        """The nodes that it may not have, whatever is free there."""
        if request.selector not in self._closed:
            states, by_lack = self.allocator.node_states, defaultdict(list)
            for name in [request.selector.node] if request.selector.node else states:
                hold = self.holds.get(name)
                if error := barred(request, states[name].node) or (on_hold(name, hold) if hold else None):
                    by_lack[error.lack].append(error)
            self._closed[request.selector] = [(errors[0], len(errors)) for errors in by_lack.values()]
        return self._closed[request.selector]

    def _with_cards(self, group: Group, among: BinSet) -> BinSet:
        if group.request_class not in self._served:
            sets = [bins for __, bins in self.index.with_cards(group.moves, among)]
            if group.moves.cards > 1:
                sets = [alike for it, alike in self.index.distinct(sets) if group.moves[it.state]]
            self._served[group.request_class] = union(sets)
        return self._served[group.request_class]

    def _lacking_cards(self, group: Group, among: BinSet) -> Iterator[BinSet]:
        """Those with no card of the name, those with none that it can run on, and the rest."""
        request, having = group.example, self.index.having
        device = request.server.device_requests[0]

        def is_useless(it: CardType) -> bool:
            binding = binding_for(device, it.example)
            return bool(request.unfit(it.example) or (binding and it not in group.request_class.device_requests[0][1]))

        named = [it for it in having if having[it] & among and is_named(device, it.example)]
        some, useful = union(having[it] for it in named), union(having[it] for it in named if not is_useless(it))
        yield from (among & ~some, among & some & ~useful, among & useful)

    def _fail_alike(self, group: Group, looks: int) -> Iterator[tuple[BinSet, BinSet]]:
        """Sets of bins, each with those of them that are nearest to fitting."""
        index, request_class = self.index, group.request_class
        for kind in sorted(request_class.closed):
            yield (bins := index.selected[group.moves.selector] & index.on_platform[kind]), bins
        among = index.open_to(request_class)
        served = self._with_cards(group, among)
        for bins in self._lacking_cards(group, among & ~served) if among & ~served else ():
            yield bins, index.cards["free", None].most(index.cards["whole", None].most(bins))
        with_cpus = index.cpus.at_least(group.cpus, served)
        yield (bins := served & ~with_cpus), index.cpus.most(bins)
        roomy = index.memory_mib.at_least(group.memory_mib, with_cpus)
        yield (bins := with_cpus & ~roomy), index.memory_mib.most(bins)
        # Each of the others has a reason of its own. Asking all of them for every group would take quadratic time.
        for __ in range(min(looks, size_of(roomy))):
            yield (bins := roomy & -roomy), bins
            roomy ^= bins
        yield roomy, 0

    def _fit_errors(self, group: Group, looks: int) -> Counted:
        # Its own node says best why it cannot stay; but it is counted once.
        if group.avoid and (own := self.displaced.get(group.example.name)) and len(self.allocator.node_states) == 1:
            return [(own, 1)]
        found = [
            (self._fit_error(group, self.index.first(nearest)) if nearest else _LIMITED, size_of(bins))
            for bins, nearest in self._fail_alike(group, looks)
            if bins
        ]
        return [*self._closed_to(group.example), *found]

    def _fit_error(self, group: Group, it: Bin) -> FitError:
        request, limits = group.example, self.allocator.limits
        if it.name == group.avoid and request.name in self.displaced:
            return self.displaced[request.name]
        moves = group.moves[it.state] if it.suits(group) else ()
        if limits and moves and (error := limits.refuse(request, it.name, it.cards(moves[0].slots))):
            return error
        found = self.allocator.choose(request, it.name)
        if isinstance(found, Allocation):
            detail = f"{it.name} has room once the other changes are made; run again"
            return FitError("room only after this plan", detail, 0)
        return found
