"""Placing many new servers at once, so that little is stranded."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from ....module_utils._allocate.allocator import Replica
from ....module_utils._allocate.node_state import micro
from ....module_utils._allocate.ports import PortRequest
from ....module_utils._allocate.requests import PlacementRequest
from ....module_utils._allocate.scarcity import RequestClass
from ....module_utils._model.allocation import Allocation
from ....module_utils._model.cards import Binding
from ....module_utils._model.facility import Facility
from ....module_utils._model.instance import split_replica
from ..allocator import FleetAllocator
from .bin_sets import BinSet, union
from .bins import Bin, Group, Item
from .bundles import Bundle, make_bundles
from .device_state import DeviceStates, Moves
from .local_search import LocalSearch
from .node_index import NodeIndex
from .scoring import Scorer
from .spread import Spread, domains_by_node

# How many bins are compared for each node and server of the fleet. Comparing all for each would take quadratic time.
_LOOKS = 16
_SEARCH_STEPS = 6000


class Packer:
    """`pack` once for each priority, the highest first, and `commit` before anything else changes a node's state."""

    def __init__(
        self,
        allocator: FleetAllocator,
        facility: Facility,
        waiting: Sequence[PlacementRequest],
        closed: Collection[str],
        current: Mapping[str, Replica],
    ) -> None:
        self.allocator, self.facility, self.current = allocator, facility, current
        scarcity, requests, states = allocator.scarcity, allocator.requests, allocator.node_states
        types = {it for here in scarcity.types.values() for it in here.values()}
        mean_pressure = sum(sorted(it.pressure * it.supply for it in types)) / max(1, sum(it.supply for it in types))
        self.device_states = DeviceStates(1 / mean_pressure if mean_pressure else 1)
        sized = [(it.server, size) for it in requests if (size := scarcity.request_class(it).size)]
        bins = (
            Bin(states[name], scarcity, self.device_states, allocator.limits) for name in states if name not in closed
        )
        self.index = NodeIndex(bins, allocator.limits)
        self.scorer = Scorer(self.index, sized, self.device_states.scale)
        self.looks = _LOOKS * (len(states) + len(requests)) // max(1, len(set(map(self._key, waiting))))  # a group
        if self.looks < 2 * _LOOKS:  # nearly all differ, so no comparison serves a second server
            self.looks = _LOOKS // 2
        # Time grows with a fleet's size, and a large fleet has little to gain here.
        self.steps_left = _SEARCH_STEPS * 200 // (200 + len(requests))
        self._moves: dict[tuple[RequestClass, ...], Moves] = {}
        self._domains: dict[str, dict[str, BinSet]] = {}  # by level
        # Since the last commit:
        self._packed: dict[Group, None] = {}
        self._all_placed = True
        self._used: dict[Bin, None] = {}
        self._turns: dict[str, list[tuple[Group, Bin]]] = defaultdict(list)  # by instance, where particular groups went

    def refresh(self, node: str) -> None:
        """After its state has changed."""
        if it := self.index.bins.get(node):
            it.reset()
            self.index.file(it)

    def moves(self, *classes: RequestClass) -> Moves:
        """Several classes are of slices that are to share a card."""
        if classes not in self._moves:
            device_requests = classes[0].device_requests
            if len(classes) > 1:
                offers = [request_class.device_requests[0][1] for request_class in classes]
                common = (it for it in offers[0] if all(it in each for each in offers))
                device_requests = ((1, {it: sum(each[it] or 0 for each in offers) for it in common}),)
            self._moves[classes] = Moves(self.device_states, classes[0], device_requests)
        return self._moves[classes]

    def may_fit(self, request: PlacementRequest, nodes: Collection[str]) -> bool:
        """A quick look at some nodes. False means that it cannot."""
        server, old = request.server, self.current.get(request.name)
        if server.replaces or request.fallbacks or (old and old.node.name in nodes):
            return True
        bins = (it for name in nodes if (it := self.index.bins.get(name)) and it.memory_mib >= server.memory)
        moves = self.moves(self.allocator.scarcity.request_class(request))
        return any(it.cpus >= micro(server.cpus) and moves[it.state] for it in bins)

    def _key(self, request: PlacementRequest) -> tuple[object, ...]:
        """Equal for requests that can take one another's place."""
        server, rules, old = request.server, request.rules, self.current.get(request.name)
        pooled = rules.pool and (rules.pool, rules.tier, request.amounts, old and request.name)
        where = rules.prefer_node, rules.spread and split_replica(request.name)[0], old and old.node.name
        size = server.cpus, server.memory, server.port, server.watts
        return self.allocator.scarcity.request_class(request), size, where, pooled, rules.priority

    def groups_of(self, requests: Sequence[PlacementRequest]) -> list[Group]:
        groups: dict[tuple[object, ...], Group] = {}
        # Where equals compete, every instance gets its first replica before any gets its second.
        for request in sorted(requests, key=lambda request: split_replica(request.name)[::-1]):
            if (key := self._key(request)) not in groups:
                request_class, old = self.allocator.scarcity.request_class(request), self.current.get(request.name)
                size, avoid = (micro(request.server.cpus), request.server.memory), old.node.name if old else None
                groups[key] = Group([], request_class, self.moves(request_class), *size, avoid, request.ports)
            groups[key].members.append(request)
            groups[key].left += 1
        return list(groups.values())

    def pack(self, requests: Sequence[PlacementRequest]) -> list[PlacementRequest]:
        """Returns those that do not fit. What an earlier call has placed keeps a place."""
        groups = self.groups_of(requests)
        for __, alike in itertools.groupby(sorted(groups, key=_scarcity), key=_scarcity):
            self._pack_alike(list(alike))
        if self.steps_left and any(group.left for group in groups):
            # Moving the earlier ones could open a place that one of their own should have had.
            search = LocalSearch(self.index, groups, self._packed if self._all_placed else ())
            self.steps_left -= search.run(self.steps_left)
            self._used.update(search.touched)
            for group in sorted(groups, key=lambda group: -group.request_class.size):
                self._place(group)
        self._packed.update(dict.fromkeys(groups))
        self._all_placed &= not any(group.left for group in groups)
        return [request for group in groups for request in group.members[len(group.members) - group.left :]]

    def _weight(self, groups: Sequence[Group]) -> float:
        """Cores and memory, against what a card usually comes with."""
        cpus = sum(group.cpus for group in groups) / (self.scorer.ample_cpus or 10**6)
        return max(cpus, sum(group.memory_mib for group in groups) / (self.scorer.ample_memory or 4096))

    def _pack_alike(self, groups: list[Group]) -> None:
        """Groups with as many cards to choose from."""
        groups.sort(key=lambda group: (not group.is_particular, -group.request_class.size, -self._weight([group])))
        for group in groups:
            if group.is_particular or group.moves.cards > 1:
                self._place(group)
        singles = [group for group in groups if group.left and not group.is_particular and group.moves.cards == 1]
        for group in singles:
            if group.request_class.is_one_slice:
                self._place(group, holes=True)
        for bundle in self._bundles([group for group in singles if group.left]):
            self._put(bundle.groups, bundle.times)
        for group in groups:
            self._place(group)

    def _bundles(self, groups: Sequence[Group]) -> list[Bundle]:
        """The fullest bundles that there are cards for, the heaviest first; then the rest."""
        free = self.index.whole
        bundles = []
        slices: dict[tuple[object, int], dict[Group, int]] = defaultdict(dict)
        for group in groups:
            offers = group.request_class.device_requests[0][1]
            commonest = max(offers, key=free.__getitem__, default=None)
            if commonest and (size := offers[commonest]):
                slices[group.moves.selector, commonest.total_mib][group] = size
            else:
                bundles.append(Bundle((group,), group.left, 1))
        bundles += [bundle for (__, card_mib), sizes in slices.items() for bundle in make_bundles(sizes, card_mib)]
        cards = sum(free[it] for it in {it for group in groups for it in group.request_class.device_requests[0][1]})
        first, rest = [], []
        for bundle in sorted(bundles, key=lambda bundle: (-bundle.fill, self._weight(bundle.groups))):
            times = min(cards, bundle.times)
            cards -= times
            first.append(bundle._replace(times=times))
            rest.append(bundle._replace(times=bundle.times - times))
        return [
            bundle
            for bundle in (*sorted(first, key=lambda bundle: -self._weight(bundle.groups)), *rest)
            if bundle.times
        ]

    def _place(self, group: Group, *, holes: bool = False) -> None:
        rules, index = group.example.rules, self.index
        if not group.left or group.is_over_quota(self.allocator.limits):
            return
        turns = self._turns[split_replica(group.example.name)[0]] if group.is_particular else []
        preferred = index.bins.get(rules.prefer_node or "")
        while preferred and group.left and preferred.try_group(group):
            index.file(preferred)
            self._used[preferred] = None
            turns.append((group, preferred))
        if rules.spread:
            turns += [(group, it) for it in self._spread(group, rules.spread, [it.name for __, it in turns])]
        else:
            self._put([group], group.left, holes=holes)

    def _spread(self, group: Group, level: str, packed: Sequence[str]) -> Iterator[Bin]:
        """Each replica goes to the domain with the fewest, and in it to the node with the fewest."""
        index, looks, tried = self.index, max(_LOOKS, self.looks // max(1, group.left)), 0
        if level not in self._domains:
            nodes = (state.node for state in self.allocator.node_states.values())
            self._domains[level] = domains_by_node(self.facility, level, nodes, index.sets)
        spread = Spread(self._domains[level], index.sets)
        for node in (*self.allocator.nodes_of[split_replica(group.example.name)[0]], *packed):
            spread.add(node)
        while group.left and not group.is_over_quota(self.allocator.limits):
            sets = index.with_room([group], group.moves, holes=False)
            emptiest = spread.emptiest(union(sets) & ~tried)
            if not emptiest:
                return
            if it := next(self.scorer.place([group], group.moves, [bins & emptiest for bins in sets], looks), None):
                self._used[it] = None
                spread.add(it.name)
                yield it
            else:
                tried |= emptiest

    def _put(self, groups: Sequence[Group], times: int, *, holes: bool = False) -> None:
        if times and not any(group.is_over_quota(self.allocator.limits) for group in groups):
            moves = self.moves(*(group.request_class for group in groups))
            looks = max(self.looks, min(self.looks, _LOOKS) * times)
            bins = self.scorer.place(
                groups, moves, self.index.with_room(groups, moves, holes=holes), looks, holes=holes
            )
            self._used.update(dict.fromkeys(itertools.islice(bins, times)))

    def commit(self) -> list[PlacementRequest]:
        """Allocate what is packed. Returns any request that the nodes' states refuse."""
        places: dict[Group, dict[Bin, list[Item]]] = defaultdict(lambda: defaultdict(list))
        for it in sorted(self._used, key=lambda it: it.name):
            for item in it.items:
                places[item.group][it].append(item)
        # Low numbers get the first choices, so that the replicas that a scale-down leaves are still spread.
        in_turn: dict[Group, list[tuple[Bin, Item]]] = defaultdict(list)
        for group, it in itertools.chain(*self._turns.values()):
            in_turn[group].append((it, places[group][it].pop(0)))
        refused = []
        for group in self._packed:
            rest = ((it, item) for it, items in places[group].items() for item in items)
            for request, (it, item) in zip(group.members, (*in_turn[group], *rest)):
                if not self._allocate(request, it, item):
                    refused.append(request)
        for it in self._used:
            self.refresh(it.name)
        self._packed, self._all_placed, self._used, self._turns = {}, True, {}, defaultdict(list)
        return refused

    def _allocate(self, request: PlacementRequest, it: Bin, item: Item) -> bool:
        server, state = request.server, it.node_state
        sharings = (device.sharing for device in server.device_requests for __ in range(device.count))
        chosen = [(state.slots[at], how, mib) for at, how, mib in sorted(zip(item.slots, sharings, item.taken_mib))]
        devices = tuple(Binding(slot.id, sharing, taken or slot.memory_mib) for slot, sharing, taken in chosen)
        allocation = Allocation(it.name, server.cpus, server.memory, devices)
        if state.fits(allocation):
            it.lift([item])
            return False
        state.ports.request(PortRequest(it.name, request.ports), -1)
        self.allocator.assign(request, allocation)
        return True


def _scarcity(group: Group) -> tuple[bool, bool, int]:
    """What is tied to a node goes first, then what has the fewest cards to choose from. No cards go last."""
    rules = group.example.rules
    return rules.node is None, rules.prefer_node is None, group.request_class.choices
