"""Finding nodes for one group: all or nothing, on like cards, in the smallest domain that holds it."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ....module_utils._allocate.allocator import Replica
from ....module_utils._allocate.choice import CardChoice
from ....module_utils._allocate.fit_errors import FitError, summarise
from ....module_utils._allocate.requests import NodeSelector, PlacementRequest
from ....module_utils._allocate.slots import binding_for
from ....module_utils._allocate.watts import Draw, draw_of
from ....module_utils._model.allocation import Allocation
from ....module_utils._model.facts import Node, Workload
from ....module_utils._model.fleet import Fleet
from ....module_utils._model.schema import evolve
from ....module_utils._model.server import fetch_key
from ..allocator import empty_states, loopback_of
from ..filters.nodes import barred, on_hold
from ..limits.account import LimitAccount, draw_for
from ..limits.domains import Path, domain_at, holds_by_node, path_of
from .fabric import usable_interfaces

Offers = dict[object, Allocation]  # what a node has for one member, by card model


@dataclass(frozen=True)
class Wish:
    request: PlacementRequest  # of one member
    olds: Mapping[str, Workload]  # by node and in the order of their ranks, those that stop before it starts
    may_lead: Callable[[Node], bool]
    siblings: Sequence[str]  # the nodes of its instance's other replicas


def for_any_member(request: PlacementRequest) -> PlacementRequest:
    """`node` is about the leader alone."""
    return evolve(request, selector=NodeSelector(None, request.selector.labels))


class Room:
    """The account of the nodes, which starts with all that runs."""

    def __init__(self, fleet: Fleet, nodes: Mapping[str, Node], limits: LimitAccount) -> None:
        self.facility, self.nodes, self.limits = fleet.facility, nodes, limits
        self.states, self.holds = (
            empty_states(fleet.name, nodes.values()),
            holds_by_node(fleet.facility, nodes.values()),
        )
        self._known: dict[str, dict[object, Offers | FitError]] = defaultdict(dict)  # by node and request
        self._limited: dict[str, FitError] = {}
        self._pinned = {it.node for it in fleet.instances.values() if it.replicas and it.state != "absent"}
        for state in self.states.values():
            for workload in state.node.instances:
                state.hold(workload)

    def hold(self, it: Replica) -> None:
        self.states[it.node.name].hold(it.workload)
        self.limits.meter.take(it.node.name, draw_of(it.node, it.workload))
        self._known.pop(it.node.name, None)

    def vacate(self, it: Replica) -> None:
        self.states[it.node.name].vacate(it.workload)
        self.limits.meter.release(it.node.name, draw_of(it.node, it.workload))
        self._known.pop(it.node.name, None)

    @contextlib.contextmanager
    def without(self, replicas: Collection[Replica]) -> Iterator[None]:
        for it in replicas:
            self.vacate(it)
        try:
            yield
        finally:
            for it in replicas:
                self.hold(it)

    def _find_offers(self, request: PlacementRequest, node: Node, old: Workload | None) -> Offers | FitError:
        server, state, hold = request.server, self.states[node.name], self.holds.get(node.name)
        if error := barred(for_any_member(request), node) or (
            hold and (hold.drain or not old) and on_hold(node.name, hold)
        ):
            return error
        if server.nodes > 1 and not usable_interfaces(node, server.interconnect):
            lack = f"no interface {server.interconnect}" if server.interconnect else "no network interface"
            return FitError(lack, f"{node.name} has {lack}", 100)
        found = CardChoice(state, request, old, {}).allocation(may_mix=False)
        if isinstance(found, FitError) or server.nodes == 1 or not server.devices:
            return found if isinstance(found, FitError) else {None: found}
        offers: Offers = {}
        for model in dict.fromkeys((it.maker, it.model) for it in node.gpus):
            ids = tuple(it.id for it in node.gpus if (it.maker, it.model) == model)
            like = CardChoice(state, evolve(request, planned_cards=ids), old, {}).allocation(may_mix=False)
            if isinstance(like, Allocation) and all(it.id in ids for it in like.devices):
                offers[model] = like
        return offers

    def _offers(self, wish: Wish, name: str) -> Offers | FitError:
        request = wish.request
        if old := wish.olds.get(name):
            return self._find_offers(request, self.nodes[name], old)
        known, key = (
            self._known[name],
            (id(request.rules), request.server.nodes, request.least_mib, request.card_count, request.shunned),
        )
        if key not in known:
            known[key] = self._find_offers(request, self.nodes[name], None)
        return known[key]

    def _draw(self, request: PlacementRequest, allocation: Allocation) -> Draw:
        return draw_for(request, self.states[allocation.node].cards_of(allocation.devices))

    def _over_a_limit(self, wish: Wish, it: Allocation) -> FitError | None:
        """Being over a budget refuses only what would draw more."""
        meter, old, new = self.limits.meter, wish.olds.get(it.node), self._draw(wish.request, it)
        grows = not old or meter.added_w(it.node, new) > meter.added_w(it.node, draw_of(self.nodes[it.node], old))
        return self.limits.quota.refuse_disk(wish.request, it.node) or (meter.refuse(it.node, new) if grows else None)

    def _fill(self, wish: Wish, picked: list[Allocation], offers: Sequence[Allocation], enough: int) -> None:
        for offer in offers:
            if len(picked) == enough:
                return
            if any(loopback_of(self.nodes[it.node]) == loopback_of(self.nodes[offer.node]) for it in picked):
                continue
            if error := self._over_a_limit(wish, offer):
                self._limited[offer.node] = error
            else:
                picked.append(offer)
                self.limits.meter.take(offer.node, self._draw(wish.request, offer))

    def _pick(self, wish: Wish, offers: Sequence[Allocation]) -> list[Allocation] | None:
        """The leader first. `offers` come best first."""
        picked: list[Allocation] = []
        leaders = [it for it in offers if wish.may_lead(self.nodes[it.node])]
        self._fill(wish, picked, leaders, 1)
        self._fill(wish, picked, offers if picked else (), wish.request.server.nodes)
        for it in picked:
            self.limits.meter.release(it.node, self._draw(wish.request, it))
        return picked if len(picked) == wish.request.server.nodes else None

    def _crowding(self, wish: Wish) -> Callable[[str], int]:
        level = wish.request.rules.spread
        if level is None:
            return lambda name: 0
        taken = Counter(domain_at(self.facility, self.nodes[it], level) for it in wish.siblings)
        return lambda name: taken[domain_at(self.facility, self.nodes[name], level)]

    def _domains(self, wish: Wish, among: Iterable[str]) -> Iterator[list[Allocation]]:
        """The offers of each domain and card model that has enough, the best first."""
        request, ranks, crowding = wish.request, {node: at for at, node in enumerate(wish.olds)}, self._crowding(wish)
        needed, keys = request.server.nodes, {fetch_key(request.server, it) for it in request.server.models}
        found: dict[tuple[Path, object], list[Allocation]] = defaultdict(list)

        def turn(name: str) -> tuple[object, ...]:
            node, state = self.nodes[name], self.states[name]
            idle = sum(state.free(slot).whole for slot in state.slots)
            lacks, is_other = not keys.isdisjoint(node.lacking), name != request.rules.prefer_node
            is_anothers = name in self._pinned and name != request.rules.node
            return (
                ranks.get(name, len(ranks)),
                is_other,
                is_anothers,
                crowding(name),
                lacks,
                idle,
                path_of(self.facility, node),
            )

        offered = {name: it for name in among if isinstance(it := self._offers(wish, name), dict)}
        for name in sorted(offered, key=turn):
            path = path_of(self.facility, self.nodes[name])
            for model, offer in offered[name].items():
                for depth in range(len(path)):
                    found[path[:depth], model].append(offer)

        def badness(domain: tuple[Path, object]) -> tuple[object, ...]:
            path, best = domain[0], [it.node for it in found[domain][:needed]]
            level = self.facility.all_levels.index(path[-1][0]) if path and needed > 1 else -1
            kept, crowded = sum(it in ranks for it in best), sum(map(crowding, best))
            return (
                -level,
                -kept,
                request.rules.prefer_node not in best,
                crowded,
                len(found[domain]),
                path,
                str(domain[1]),
            )

        yield from (found[it] for it in sorted((it for it in found if len(found[it]) >= needed), key=badness))

    def choices(self, request: PlacementRequest) -> int:
        """How many nodes have cards for a member, free or not."""
        nodes = (it for it in self.states.values() if not barred(for_any_member(request), it.node))
        devices = request.server.device_requests
        return sum(
            all(sum(bool(binding_for(it, slot)) for slot in state.slots) >= it.count for it in devices)
            for state in nodes
        )

    def arrange(self, wish: Wish, among: Iterable[str]) -> list[Allocation] | None:
        """By rank, with no new port yet. The account must not count the olds, and is left as it is."""
        self._limited = {}
        return next(filter(None, (self._pick(wish, it) for it in self._domains(wish, among))), None)

    def explain(self, wish: Wish) -> str:
        """Why `arrange` finds nothing among all nodes."""
        self.arrange(wish, self.states)
        needed, offers = wish.request.server.nodes, {name: self._offers(wish, name) for name in self.states}
        errors = {**{name: it for name, it in offers.items() if isinstance(it, FitError)}, **self._limited}
        fitting = [name for name in offers if name not in errors]
        if len(fitting) < needed:
            reasons = f": {summarise([(it, 1) for it in errors.values()]).partition(': ')[2]}" if errors else "."
            has = f"{len(fitting)} of {len(offers)} {'fits' if len(fitting) == 1 else 'fit'}"
            return f"it needs {needed} {'node' if needed == 1 else 'nodes at once'}, and {has}{reasons}"
        if not any(wish.may_lead(self.nodes[it]) for it in fitting):
            pinned = errors.get(wish.request.rules.node or "")
            way_out = "Check node, and that bind is an address of it which the gateway reaches"
            return f"none of the nodes with room can lead it. {pinned.detail if pinned else way_out}."
        return f"{len(fitting)} nodes have room, but no {needed} of them are separate machines with cards of one model."
