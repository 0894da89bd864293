"""Allocating servers one at a time. A node chooses with this where no plan has, and a plan keeps what runs with it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from .._model.allocation import Allocation
from .._model.cards import SLICED, Binding, Gpu
from .._model.facts import Node, Workload
from .._model.instance import split_replica
from .._model.orders import Orders
from .._model.schema import evolve
from .choice import CardChoice
from .devices import diff_devices, serves
from .fit_errors import FitError, summarise
from .node_state import NodeState, allocation_of
from .ports import PortRequest, PortTable
from .requests import NodeSelector, PlacementRequest, vendors_of_unknown_runtimes, wary
from .scarcity import Scarcity
from .steps import renews, restart_reasons


@dataclass(frozen=True)
class Replica:
    """A server that exists."""

    node: Node
    workload: Workload

    @property
    def where(self) -> tuple[str, str]:
        return self.node.name, self.workload.name


def replicas_of(owner: str, nodes: Iterable[Node]) -> list[Replica]:
    return [Replica(node, held) for node in nodes if node.reachable for held in node.instances if held.owner == owner]


class Allocator:
    """The account of the nodes. What `staying` and `leaving` hold is planned anew; all else stays taken."""

    may_mix = True  # the cards of one request may be of different models

    def __init__(
        self,
        owner: str,
        requests: Sequence[PlacementRequest],
        node_states: Mapping[str, NodeState],
        staying: Mapping[str, Replica],
        leaving: Collection[tuple[str, str]],
    ) -> None:
        self.owner, self.requests, self.node_states, self.staying = owner, requests, node_states, dict(staying)
        self.allocations: dict[str, Allocation] = {}
        self.chosen: dict[str, PlacementRequest] = {}  # the variant that each allocation is for
        self.unplaced: dict[str, str] = {}
        self.cannot_stay: dict[str, FitError] = {}
        self._retained: dict[str, Allocation] = {}
        self._portless: dict[PortTable, dict[str, PortRequest]] = defaultdict(dict)
        replanned = {(replica.node.name, name) for name, replica in staying.items()}
        for node_state in node_states.values():
            for workload in node_state.node.instances:
                where = (node_state.node.name, workload.name)
                if workload.owner != owner or (where not in replanned and where not in leaving):
                    node_state.hold(workload)

    @cached_property
    def scarcity(self) -> Scarcity:
        return Scarcity(self.node_states, self.requests, self.selectors())

    def selectors(self) -> Mapping[str, frozenset[NodeSelector]]:
        """By node, the requests' selectors that it meets."""
        return dict.fromkeys(self.node_states, frozenset([NodeSelector()]))

    def admit(
        self, request: PlacementRequest, node: str, cards: tuple[Gpu, ...], old: Replica | None, *, grows: bool
    ) -> FitError | None:
        """Count a server that fits against the limits that reach across nodes, or refuse it. One node has none."""
        return None

    def retain(self, requests: Sequence[PlacementRequest], *, resized: bool = False) -> list[PlacementRequest]:
        """Let everything keep what still serves it, so that no change can take it away. Returns what needs more."""
        waiting = [request for request in requests if not (request.name in self.staying and self._keep(request))]
        if changing := [request for request in waiting if request.name in self.staying]:
            self.scarcity.weigh(requests, ())
        for request in changing:
            replica = self.staying[request.name]
            choice = self._choice(_nearest_first(request, replica.workload)[0], replica.node.name, replica.workload)
            self._retained[request.name] = choice.retained(replica.workload, resized=resized)
            choice.state.take(request.name, self._retained[request.name])
        if waiting:
            self.scarcity.weigh(self.chosen.values(), waiting)
        return waiting

    def _keep(self, request: PlacementRequest) -> bool:
        """Allocate a server that has all it needs."""
        replica = self.staying[request.name]
        old = replica.workload
        if self._keep_as(_nearest_first(request, old)[0], replica):
            return True
        # A new estimate alone restarts nothing: it may only have come with a new release.
        return any(
            self._keep_as(evolve(it, planned_cards=request.planned_cards, planned_port=request.planned_port), replica)
            for it in request.as_running
            if old.spec_hash and not restart_reasons(self.owner, it.server, old, allocation_of(replica.node, old))
        )

    def _keep_as(self, request: PlacementRequest, replica: Replica) -> bool:
        old, state = replica.workload, self.node_states[replica.node.name]
        server, choice = request.server, CardChoice(state, request, old, {})
        if server.cpus > old.cpus or server.memory > old.memory_mib or choice.takes_over or choice.old is not old:
            return False
        if old.port and (request.planned_port or server.port) and not request.accepts(old.port):
            return False
        if request.planned_cards and len(server.device_requests) > 1:
            return False
        if not serves(server.device_requests, old.devices, state.slot_by_id):
            return False
        if any(choice.unfit(state.slot_by_id[binding.id]) for binding in old.devices):
            return False
        devices = state.as_bound_now(old.devices)
        allocation = Allocation(replica.node.name, server.cpus, server.memory, devices, old.port)
        cards = state.cards_of(devices)
        # The filters are about starting, so they evict nothing that can run on as it is.
        if choice.refusal(list(zip(devices, cards))) and renews(self.owner, server, old, allocation):
            return False
        if self.admit(request, allocation.node, cards, replica, grows=False):
            return False
        self.record(request, allocation)
        return True

    def record(self, request: PlacementRequest, allocation: Allocation) -> None:
        self.allocations[request.name], self.chosen[request.name] = allocation, request
        self.node_states[allocation.node].take(request.name, allocation)

    def assign(self, request: PlacementRequest, allocation: Allocation) -> None:
        """An allocation with no port gets one from `settle_ports`."""
        self.record(request, allocation)
        if allocation.takes_over:
            self.node_states[allocation.node].take_over(request.server, allocation)
        if allocation.port is None:
            ports, wanted = self.node_states[allocation.node].ports, PortRequest(allocation.node, request.ports)
            ports.request(wanted)
            self._portless[ports][request.name] = wanted

    def settle_ports(self) -> None:
        """Done last, and for all together, so that none takes the only port that another could have."""
        for ports, wanted in self._portless.items():
            names = sorted(wanted, key=split_replica)
            for name, port in zip(names, ports.match([(wanted[it], f"{self.owner}/{it}") for it in names]) or ()):
                ports.request(wanted[name], -1)
                ports.take(port, name)
                self.allocations[name] = evolve(self.allocations[name], port=port)
        self._portless.clear()

    def _choice(self, request: PlacementRequest, node: str, old: Workload | None) -> CardChoice:
        return CardChoice(self.node_states[node], request, old, self.scarcity.pressures(node))

    def choose(self, request: PlacementRequest, node: str, old: Workload | None = None) -> Allocation | FitError:
        return self._choice(request, node, old).allocation(may_mix=self.may_mix)

    def allocate(
        self, request: PlacementRequest, node: str, replica: Replica | None = None, kept: Collection[Binding] = ()
    ) -> FitError | None:
        """Allocate a server on a node, if it fits. `replica` is how it runs there, which the state must not count.

        Of its bindings only `kept` were set aside for it. Others may have been given away.
        """
        state, old, errors = self.node_states[node], replica.workload if replica else None, []
        still = old and evolve(
            old,
            devices=tuple(it for it in old.devices if it in kept or not state.fits(Allocation(node, devices=(it,)))),
        )
        for variant in _nearest_first(request, old) if old else request.variants:
            found = self.choose(variant, node, still)
            if isinstance(found, Allocation):
                grows = not old or found.cpus > old.cpus or bool(diff_devices(old.devices, found.devices).attach)
                found = self.admit(variant, node, state.cards_of(found.devices), replica, grows=grows) or found
            if isinstance(found, Allocation):
                self.assign(variant, found)
                return None
            errors.append(found)
        return min(errors, key=lambda error: error.distance)

    def stay(self, request: PlacementRequest) -> None:
        replica, retained = self.staying[request.name], self._retained[request.name]
        self.node_states[replica.node.name].release(request.name, retained)
        if error := self.allocate(request, replica.node.name, replica, retained.devices):
            self.cannot_stay[request.name] = error
            self.node_states[replica.node.name].take(request.name, retained)

    def displace(self, name: str) -> FitError | None:
        """Count a server that cannot stay as it runs, and return why it cannot. None if some of that is given away."""
        replica, retained = self.staying[name], self._retained[name]
        old, state = replica.workload, self.node_states[replica.node.name]
        state.release(name, retained)
        is_promised = old.port != retained.port and state.ports in self._portless
        if is_promised or old.pending or old.pending_port or state.fits(allocation_of(state.node, old), retained):
            state.take(name, retained)
            return None
        state.hold(old)
        del self.staying[name], self._retained[name]
        return self.cannot_stay.pop(name)

    def takes_more(self, request: PlacementRequest) -> bool:
        kept, server = self._retained.get(request.name), request.server
        return not kept or kept.cpus < server.cpus or len(kept.devices) < request.card_count

    def urgency(self, request: PlacementRequest) -> tuple[object, ...]:
        """What exists; then what has the fewest choices; then the largest."""
        server, request_class = request.server, self.scarcity.request_class(request)
        return (
            request.name not in self.staying,
            request_class.choices,
            all(device.sharing in SLICED for device in server.device_requests),
            -request_class.size,
            -server.memory,
            -server.cpus,
            split_replica(request.name),
        )


def _nearest_first(request: PlacementRequest, old: Workload) -> Sequence[PlacementRequest]:
    """A server keeps its number of cards while they hold its models."""
    needs_no_image = old.runtime not in (None, "docker")
    return sorted(
        request.variants, key=lambda it: (it.card_count != len(old.devices), needs_no_image and bool(it.shunned))
    )


def allocate_on_node(
    orders: Orders,
    requests: Sequence[PlacementRequest],
    node: Node,
    given: Mapping[str, Allocation],
    leaving: Collection[str],
    beside: Collection[str],
) -> Allocator:
    """One node's own choice, around the allocations that are `given` and without the servers in `leaving`.

    The servers in `beside` get an allocation of their own, and what they hold stays taken.
    """
    owner, cards, ports = orders.owner, orders.planned_cards, orders.planned_ports
    vendors = vendors_of_unknown_runtimes([node])
    requests = [
        wary(evolve(it, planned_cards=cards.get(it.name, ()), planned_port=ports.get(it.name)), vendors)
        for it in sorted(requests, key=lambda request: split_replica(request.name))
    ]
    names = {request.name for request in requests}.difference(beside)
    current = {it.workload.name: it for it in replicas_of(owner, [node]) if it.workload.name in names}
    stuck: dict[str, FitError] = {}
    while True:
        # What cannot stay keeps all that it holds, which the others must then do without.
        staying = {name: replica for name, replica in current.items() if name not in stuck}
        state = NodeState(node, owner)
        for name, allocation in given.items():
            state.take(name, allocation)
        allocator = Allocator(owner, requests, {node.name: state}, staying, {(node.name, it) for it in leaving})
        for request in sorted(allocator.retain(requests), key=allocator.urgency):
            if request.name in staying:
                allocator.stay(request)
            elif error := stuck.get(request.name) or allocator.allocate(request, node.name):
                allocator.unplaced[request.name] = summarise([(error, 1)])
        if not allocator.cannot_stay:
            allocator.settle_ports()
            return allocator
        stuck.update(allocator.cannot_stay)
