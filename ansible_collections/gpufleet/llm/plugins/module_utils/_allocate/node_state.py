"""The running account of one node while a plan is made."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._model.allocation import Allocation
from .._model.cards import Binding, Gpu
from .._model.facts import Node, Workload
from .._model.quantities import format_size
from .._model.requests import SLICED, PortRange
from .._model.schema import evolve
from .._model.server import DEFAULT_PORTS, Server, spec_hash
from .devices import diff_devices, match_cards
from .fit_errors import FitError, refuse_cards
from .requests import PlacementRequest
from .slots import Claim, Slot, claimed_mib, has_room, slots_of


def allocation_of(node: Node, workload: Workload) -> Allocation:
    return Allocation(node.name, workload.cpus, workload.memory_mib, workload.devices, workload.port)


def replaced_by(server: Server, node: Node) -> Workload | None:
    """The foreign unit or container that the server is to take over."""
    names = (server.replaces, f"{server.replaces}.service") if server.replaces else ()
    return next((held for name in names for held in node.instances if held.foreign and held.name == name), None)


class NodeState:
    def __init__(self, node: Node, owner: str) -> None:
        self.node, self.owner = node, owner
        self.slots = slots_of(node.gpus)
        self.slot_by_id = {slot.id: slot for slot in self.slots}
        self.cpus = 0.0
        self.memory_mib = 0
        self.claims: dict[str, list[Claim]] = defaultdict(list)
        known = {workload.port for workload in node.instances}
        self.ports = {port: "another program" for port in node.listening if port not in known}

    def hold(self, workload: Workload) -> None:
        """Count something that stays as it is."""
        name = workload.name if workload.owner in (None, self.owner) else f"{workload.owner}/{workload.name}"
        for allocation in self._held_by(workload):
            self.take(name, allocation, foreign=workload.foreign)

    def vacate(self, workload: Workload) -> None:
        """Stop counting one of the owner's servers."""
        for allocation in self._held_by(workload):
            self.release(workload.name, allocation)

    def _held_by(self, workload: Workload) -> list[Allocation]:
        allocations = [allocation_of(self.node, workload)]
        if workload.pending or workload.pending_port:
            pending = workload.pending if workload.twice else diff_devices(workload.devices, workload.pending).attach
            allocations.append(Allocation(self.node.name, 0, 0, pending, workload.pending_port))
        return allocations

    def take(self, name: str, allocation: Allocation, *, foreign: bool = False) -> None:
        self.cpus += allocation.cpus
        self.memory_mib += allocation.memory_mib
        for binding in allocation.devices:
            self.claims[binding.id].append(Claim(name, binding, foreign))
        if allocation.port:
            self.ports[allocation.port] = name

    def release(self, name: str, allocation: Allocation) -> None:
        self.cpus -= allocation.cpus
        self.memory_mib -= allocation.memory_mib
        for binding in allocation.devices:
            self.claims[binding.id].remove(Claim(name, binding))
        if allocation.port and self.ports.get(allocation.port) == name:
            del self.ports[allocation.port]

    def free_mib(self, slot: Slot, total_mib: int) -> int:
        """What a new slice could have of it."""
        claims = self.claims.get(slot.id)
        if not claims:
            return total_mib
        return max(0, total_mib - claimed_mib(claims)) if all(it.binding.sharing in SLICED for it in claims) else 0

    def is_whole(self, slot: Slot) -> bool:
        claims = self.claims.get(slot.id)
        return not claims or has_room(Binding(slot.id), slot.memory_mib, claims)

    def has_room_for(self, binding: Binding) -> bool:
        slot = self.slot_by_id.get(binding.id)
        return slot is not None and has_room(binding, slot.memory_mib, self.claims.get(binding.id, ()))

    def cards_of(self, devices: Sequence[Binding]) -> tuple[Gpu, ...]:
        return tuple(self.slot_by_id[it.id].card for it in devices if it.id in self.slot_by_id)

    def as_bound_now(self, devices: Sequence[Binding]) -> tuple[Binding, ...]:
        """In the order of the cards, and a whole one with the size that it now reports."""
        held = {it.id: it for it in devices}
        slots = self.slots if len(held) > 1 else [self.slot_by_id[name] for name in held]
        return tuple(
            it if it.sharing in SLICED or it.memory_mib == slot.memory_mib else replace(it, memory_mib=slot.memory_mib)
            for slot in slots
            if (it := held.get(slot.id))
        )

    def retained(self, request: PlacementRequest, old: Workload, contention: Mapping[str, float]) -> Allocation:
        """The part of what a server holds that still serves it."""
        server = request.server
        held = {it.id for it in old.devices if not request.planned_cards or it.id in request.planned_cards}
        slots = [slot for slot in self._best_first(request, old, contention) if slot.id in held]
        match = match_cards(server.device_requests, slots, {}, old.devices)
        port = old.port if old.port and (server.port is None or old.port in server.port) else None
        kept = diff_devices(old.devices, match.bindings).keep
        return Allocation(self.node.name, min(old.cpus, server.cpus), min(old.memory_mib, server.memory), kept, port)

    def fit(
        self, request: PlacementRequest, old: Workload | None, contention: Mapping[str, float], *, may_mix: bool
    ) -> Allocation | FitError:
        server, node = request.server, self.node
        taken_over = replaced_by(server, node)
        claims: Mapping[str, list[Claim]] = self.claims
        if taken_over:
            claims = {
                slot: [claim for claim in held if not (claim.foreign and claim.workload == taken_over.name)]
                for slot, held in claims.items()
            }
        slots = self._best_first(request, old, contention)
        planned = [slot for slot in slots if slot.id in request.planned_cards]
        for among in [planned, slots] if planned else [slots]:
            match = match_cards(server.device_requests, among, claims, old.devices if old else (), may_mix=may_mix)
            if not match.unmet:
                break
        else:
            return refuse_cards(node.name, request, match, self.slots, claims)
        if request.planned_port:
            server = evolve(server, port=PortRange(request.planned_port, request.planned_port))
        port = self.port_for(server, old, taken_over)
        if isinstance(port, FitError):
            return port
        order = {slot.id: at for at, slot in enumerate(self.slots)}
        devices = tuple(sorted(match.bindings, key=lambda binding: order[binding.id]))
        allocation = Allocation(
            node.name, server.cpus, server.memory, devices, port, taken_over.name if taken_over else None
        )
        # Only growth needs room: a node that has shrunk evicts nothing.
        growth = replace(
            allocation,
            cpus=0 if old and allocation.cpus <= old.cpus else allocation.cpus,
            memory_mib=0 if old and allocation.memory_mib <= old.memory_mib else allocation.memory_mib,
        )
        return self._refuse_size(growth) or allocation

    def _best_first(
        self, request: PlacementRequest, old: Workload | None, contention: Mapping[str, float]
    ) -> list[Slot]:
        """Those already shared, then those that others want least, then the tightest fit."""

        def badness(slot: Slot) -> tuple[bool, float, int]:
            # Foreign use moves from one reading to the next, and must not change the choice.
            ours = (claim for claim in self.claims.get(slot.id, ()) if not claim.foreign)
            free = (slot.memory_mib or 0) - claimed_mib(ours)
            return self.is_whole(slot), contention.get(slot.id, 0), free

        def is_proven(slot: Slot) -> bool:
            """This very spec was verified on it, whatever the tables say."""
            if old is None or all(binding.id != slot.id for binding in old.devices):
                return False
            return old.spec_hash == spec_hash(request.server, self.owner)

        return sorted((slot for slot in self.slots if not request.unfit(slot) or is_proven(slot)), key=badness)

    def _refuse_size(self, allocation: Allocation) -> FitError | None:
        node = self.node
        if allocation.cpus and node.cpus is not None and round(self.cpus + allocation.cpus, 6) > node.cpus:
            free = max(0, round(node.cpus - self.cpus, 6))
            detail = f"{node.name} has {free:g} of {node.cpus:g} CPUs free, and {allocation.cpus:g} are wanted"
            return FitError("too few free CPUs", detail, 1 - free / allocation.cpus)
        if (
            allocation.memory_mib
            and node.memory_mib is not None
            and self.memory_mib + allocation.memory_mib > node.memory_mib
        ):
            free = max(0, node.memory_mib - self.memory_mib)
            wanted = format_size(allocation.memory_mib)
            detail = f"{node.name} has {format_size(free)} of memory free, and {wanted} is wanted"
            return FitError("too little free memory", detail, 1 - free / allocation.memory_mib)
        return None

    def port_for(
        self, server: Server, old: Workload | None = None, taken_over: Workload | None = None
    ) -> int | FitError:
        if old and old.port and (server.port is None or old.port in server.port):
            return old.port
        inherited = taken_over.port if taken_over and self.ports.get(taken_over.port or 0) == taken_over.name else None
        if inherited and (server.port is None or inherited in server.port):
            return inherited
        ports: PortRange = server.port or DEFAULT_PORTS
        size = ports.last - ports.first + 1
        # Starting from the name makes the choice the same in whatever order servers are created.
        start = zlib.crc32(f"{self.owner}/{server.name}".encode())
        for step in range(size):
            port = ports.first + (start + step) % size
            if port not in self.ports:
                return port
        if size > 1:
            return FitError(f"no free port in {ports}", f"every port in {ports} is taken on {self.node.name}", 0)
        detail = f"port {ports} on {self.node.name} is used by {self.ports[ports.first]}; give another, or a range"
        return FitError(f"port {ports} taken", detail, 0)
