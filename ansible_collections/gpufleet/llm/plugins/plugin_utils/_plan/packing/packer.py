"""Placing many new servers at once, so that little is stranded."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from ....module_utils._allocate.allocator import Allocator, Replica
from ....module_utils._allocate.fit_errors import FitError
from ....module_utils._allocate.node_state import NodeState
from ....module_utils._allocate.requests import PlacementRequest
from ....module_utils._allocate.scarcity import CardType, RequestClass
from ....module_utils._model.allocation import Allocation
from ....module_utils._model.cards import Binding
from ....module_utils._model.facility import Facility
from ....module_utils._model.instance import split_replica
from ....module_utils._model.server import DEFAULT_PORTS
from ..limits.domains import domain_at
from .bins import Bin, Group, Item, micro
from .bundles import Bundle, make_bundles
from .device_state import DeviceStates, Moves
from .local_search import LocalSearch
from .node_index import NodeIndex

_SEARCH_STEPS = 6000


class Packer:
    """`pack` once for each priority, the highest first, and then `commit`. The rooms must not change in between."""

    def __init__(
        self,
        allocator: Allocator,
        facility: Facility,
        requests: Sequence[PlacementRequest],
        closed: Collection[str],
        current: Mapping[str, Replica],
    ) -> None:
        self.allocator, self.facility, self.current = allocator, facility, current
        types = {it for here in allocator.scarcity.types.values() for it in here.values()}
        mean_pressure = sum(sorted(it.pressure * it.supply for it in types)) / max(1, sum(it.supply for it in types))
        self.device_states = DeviceStates(1 / mean_pressure if mean_pressure else 1)
        sized = [(size, it.server) for it in requests if (size := allocator.scarcity.request_class(it).size)]
        cards = sum(size for size, __ in sized) or 1
        cpus, memory_mib = sum(micro(it.cpus) for __, it in sized), sum(it.memory for __, it in sized)
        bins = (self._bin(node_state) for name, node_state in allocator.node_states.items() if name not in closed)
        self.index = NodeIndex(bins, cpus / cards, memory_mib / cards)
        self.packed: list[Group] = []
        # Time grows with a fleet's size, and a large fleet has little to gain here.
        self.steps_left = _SEARCH_STEPS * 200 // (200 + len(requests))
        self._moves: dict[tuple[RequestClass, ...], Moves] = {}
        self._turns: dict[Group, list[Bin]] = defaultdict(list)  # where particular kinds went, in order
        self._replicas: dict[str, list[str]] = defaultdict(list)
        for name, allocation in allocator.allocations.items():
            self._replicas[split_replica(name)[0]].append(allocation.node)

    def _bin(self, node_state: NodeState) -> Bin:
        scarcity, name = self.allocator.scarcity, node_state.node.name
        typed = ((slot, scarcity.types[name][slot.id]) for slot in node_state.slots)
        candidates = tuple(
            self.device_states.candidate(it, node_state.free_mib(slot, it.total_mib), node_state.is_whole(slot))
            for slot, it in typed
        )
        return Bin(
            node_state,
            self.device_states.state(scarcity.selectors[name], candidates),
            self.device_states,
            self.allocator.limits,
        )

    def moves(self, *classes: RequestClass) -> Moves:
        """Several wishes are slices that are to share a card."""
        if classes not in self._moves:
            device_requests = classes[0].device_requests
            if len(classes) > 1:
                offers = [request_class.device_requests[0][1] for request_class in classes]
                common = (it for it in offers[0] if all(it in each for each in offers))
                device_requests = ((1, {it: sum(each[it] or 0 for each in offers) for it in common}),)
            self._moves[classes] = Moves(self.device_states, classes[0].example.selector, device_requests)
        return self._moves[classes]

    def groups_of(self, requests: Sequence[PlacementRequest]) -> list[Group]:
        groups: dict[tuple[object, ...], Group] = {}
        # Where equals compete, every instance gets its first replica before any gets its second.
        for request in sorted(requests, key=lambda request: split_replica(request.name)[::-1]):
            server, rules, request_class = request.server, request.rules, self.allocator.scarcity.request_class(request)
            old = self.current.get(request.name)
            avoid = old.node.name if old else None
            pooled = rules.pool and (rules.pool, rules.tier, request.amounts, old and request.name)
            spread = rules.spread and split_replica(request.name)[0]
            key = (
                request_class,
                server.cpus,
                server.memory,
                server.port,
                server.watts,
                rules.prefer_node,
                spread,
                pooled,
                avoid,
            )
            if key not in groups:
                groups[key] = Group(
                    [], request_class, self.moves(request_class), micro(server.cpus), server.memory, avoid
                )
            groups[key].members.append(request)
            groups[key].left += 1
        return list(groups.values())

    def pack(self, requests: Sequence[PlacementRequest]) -> list[PlacementRequest]:
        """Returns those that do not fit. What an earlier call has placed keeps a place."""
        groups = self.groups_of(requests)
        for __, alike in itertools.groupby(sorted(groups, key=_scarcity), key=_scarcity):
            self._pack_alike(list(alike))
        if any(group.left for group in groups):
            # Moving the earlier ones could open a place that one of their own should have had.
            movable = () if any(group.left for group in self.packed) else set(self.packed)
            self.steps_left -= LocalSearch(self.index, groups, movable).run(self.steps_left)
            for group in sorted(groups, key=lambda group: -group.request_class.size):
                self._place(group)
        self.packed += groups
        return [request for group in groups for request in group.members[len(group.members) - group.left :]]

    def _weight(self, groups: Sequence[Group]) -> float:
        """Cores and memory, against what a card usually comes with."""
        cpus = sum(group.cpus for group in groups) / (self.index.ample_cpus or 10**6)
        return max(cpus, sum(group.memory_mib for group in groups) / (self.index.ample_memory or 4096))

    def _pack_alike(self, groups: list[Group]) -> None:
        """Kinds with as many cards to choose from."""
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
        """The fullest lots that there are cards for, the heaviest first; then the rest."""
        free: Counter[CardType] = Counter()
        for state, by_free in self.index.states.items() if groups else ():
            bins = sum(map(len, by_free.values()))
            for candidate in (candidate for candidate in state.candidates if candidate.whole):
                free[candidate.type] += bins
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
        limits, rules = self.allocator.limits, group.example.rules
        if not group.left or (limits and limits.quota.refuse(group.example)):
            return
        nodes = self._replicas[split_replica(group.example.name)[0]] if rules.spread else []
        preferred = self.index.bins.get(rules.prefer_node or "")
        while preferred and group.left and preferred.try_kind(group):
            self.index.file(preferred)
            self._turns[group].append(preferred)
            nodes.append(preferred.name)
        if not rules.spread:
            self._put([group], group.left, holes=holes)
            return
        on_node, in_domain = Counter(nodes), Counter(self._domain(node, rules.spread) for node in nodes)

        def rank(it: Bin) -> tuple[int, int]:
            return in_domain[self._domain(it.name, rules.spread)], on_node[it.name]

        for it in self.index.place([group], group.moves, group.left, rank=rank):
            self._turns[group].append(it)
            nodes.append(it.name)
            on_node[it.name] += 1
            in_domain[self._domain(it.name, rules.spread)] += 1

    def _put(self, groups: Sequence[Group], times: int, *, holes: bool = False) -> None:
        if times:
            list(self.index.place(groups, self.moves(*(group.request_class for group in groups)), times, holes=holes))

    def _domain(self, node: str, level: str | None) -> tuple[str | None, ...]:
        return domain_at(self.facility, self.allocator.node_states[node].node, level) if level else ()

    def commit(self) -> list[PlacementRequest]:
        """Seat what is packed. Returns the rare demand whose range of ports others have used up."""
        places: dict[Group, list[tuple[Bin, Item]]] = defaultdict(list)
        for it in self.index.bins.values():
            for item in it.items:
                places[item.group].append((it, item))
        allocated: list[tuple[PlacementRequest, tuple[Bin, Item]]] = []
        for group in self.packed:
            # Low numbers get the first choices, so that the replicas that a scale-down leaves are still spread.
            rest = {it: list(here) for it, here in itertools.groupby(places[group], key=lambda place: place[0])}
            first = [rest[it].pop(0) for it in self._turns[group]]
            allocated += zip(group.members, [*first, *itertools.chain(*rest.values())])
        # The narrowest range chooses its port first.
        allocated.sort(key=lambda pair: (ports := pair[0].server.port or DEFAULT_PORTS).last - ports.first)
        return [request for request, (it, item) in allocated if not self._allocate(request, it, item)]

    def _allocate(self, request: PlacementRequest, it: Bin, item: Item) -> bool:
        server, port = request.server, it.node_state.port_for(request.server)
        if isinstance(port, FitError):
            it.lift([item])
            return False
        sharings = (device.sharing for device in server.device_requests for __ in range(device.count))
        chosen = sorted(zip(item.slots, sharings, item.taken_mib))
        slots = it.node_state.slots
        devices = tuple(Binding(slots[at].id, sharing, taken or slots[at].memory_mib) for at, sharing, taken in chosen)
        self.allocator.assign(request, Allocation(it.name, server.cpus, server.memory, devices, port))
        return True


def _scarcity(group: Group) -> tuple[bool, bool, int]:
    """What is tied to a node goes first, then what has the fewest cards to choose from. No cards go last."""
    rules = group.example.rules
    return rules.node is None, rules.prefer_node is None, group.request_class.choices
