"""Choosing one server's cards on one node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

from .._model.allocation import Allocation
from .._model.cards import Binding
from .._model.facts import Workload
from .._model.requests import DeviceRequest
from .._model.server import spec_hash
from .devices import Match, diff_devices, match_cards
from .filters import platform_of
from .fit_errors import FitError, held_by, inventory, unsuited
from .node_state import NodeState, allocation_of, own_part, replaced_by
from .ports import PortRequest
from .requests import PlacementRequest
from .slots import Slot, binding_for, claimed_mib, is_named, slice_mib


class CardChoice:
    """`old` is the server as it runs there, which the state must not count. `contention` is by slot."""

    def __init__(
        self, state: NodeState, request: PlacementRequest, old: Workload | None, contention: Mapping[str, float]
    ) -> None:
        self.state, self.request, self.contention = state, request, contention
        self.old = old = old and own_part(old, request.server, state.node)
        self.refusal = partial(request.refusal, platform_of(state.node, old))
        self.replaced = foreign = replaced_by(request.server, state.node)
        # Only one replica takes over. The others wait for it, as for any server that frees something.
        self.takes_over = foreign.name if foreign and foreign.name not in state.taken_over else None
        self.bound = old.devices if old else ()

    def unfit(self, slot: Slot) -> str | None:
        """Where this very spec was verified, the tables may say what they like."""
        why, old = self.request.unfit(slot), self.old
        if why and old and any(binding.id == slot.id for binding in old.devices):
            is_verified = old.spec_hash == spec_hash(self.request.server, str(old.owner))
            return self.request.too_small(slot) if is_verified else why
        return why

    @cached_property
    def _best_first(self) -> list[Slot]:
        """Those already shared, then those that others want least, then the tightest fit."""

        def badness(slot: Slot) -> tuple[bool, float, int]:
            # Foreign use moves from one reading to the next, and must not change the choice.
            ours = (claim for claim in self.state.claims_on(slot) if not claim.foreign)
            free = (slot.memory_mib or 0) - claimed_mib(ours)
            return self.state.free(slot).whole, self.contention.get(slot.id, 0), free

        return sorted((slot for slot in self.state.slots if not self.unfit(slot)), key=badness)

    def _kept_port(self) -> int | None:
        """Its own port, or that of what it takes over, if that still serves."""
        request, ports = self.request, self.state.ports
        if self.old and request.accepts(self.old.port):
            return self.old.port
        port = self.replaced.port if self.replaced else None
        is_free = port and request.accepts(port) and not ports.holder(self.state.node.name, port, but=self.takes_over)
        return port if is_free else None

    def retained(self, old: Workload, *, resized: bool) -> Allocation:
        """The part of what a server holds that still serves it. With `resized`, also of a slice that changes size."""
        request, server, old = self.request, self.request.server, self.old or old
        held = {it.id for it in old.devices if not request.planned_cards or it.id in request.planned_cards}
        slots = [slot for slot in self._best_first if slot.id in held]
        match = match_cards(server.device_requests, slots, {}, old.devices, refusal=self.refusal)
        kept, port = diff_devices(old.devices, match.bindings).keep, old.port if request.accepts(old.port) else None
        if resized:
            new = {(it.id, it.sharing): it for it in match.bindings}
            pairs = ((it, new[it.id, it.sharing]) for it in old.devices if (it.id, it.sharing) in new)
            kept = tuple(min(pair, key=lambda it: slice_mib(it) or 0) for pair in pairs)
        sizes = min(old.cpus, server.cpus), min(old.memory_mib, server.memory)
        return Allocation(self.state.node.name, *sizes, kept, port)

    def allocation(self, *, may_mix: bool) -> Allocation | FitError:
        """With no port if it needs a new one, of which there is one to be had."""
        state, request, server, name = self.state, self.request, self.request.server, self.state.node.name
        if error := self.refusal(()):
            return error.on(name)
        free = {slot.id: state.free(slot, self.takes_over) for slot in self._best_first}
        planned = [slot for slot in self._best_first if slot.id in request.planned_cards]
        for among in [planned, self._best_first] if planned else [self._best_first]:
            match = match_cards(server.device_requests, among, free, self.bound, may_mix=may_mix, refusal=self.refusal)
            if not match.unmet:
                break
        else:
            error = replace(match.clash.on(name), filter=None) if match.clash else self._lack_of_cards(match)
            held = [(it, state.slot_by_id[it.id].card) for it in self.bound if it.id in state.slot_by_id]
            return replace(error, refuses_its_cards=True) if held and self.refusal(held) else error
        port = self._kept_port()
        if port is None and not state.ports.has_one_for(PortRequest(name, request.ports)):
            return state.ports.error(name, request.ports)
        devices = state.as_bound_now(match.bindings)
        allocation = Allocation(name, server.cpus, server.memory, devices, port, self.takes_over)
        return state.fits(allocation, allocation_of(state.node, self.old) if self.old else None) or allocation

    def _useless(self, slot: Slot, binding: Binding | None) -> str | None:
        error = self.refusal([(binding, slot.card)]) if binding else None
        return self.unfit(slot) or (error.detail if error else None)

    def _obstacle(self, device: DeviceRequest, slot: Slot) -> str | None:
        binding = binding_for(device, slot)
        if binding is None:
            return unsuited(device, slot)
        is_free = self.state.free(slot, self.takes_over).has(slice_mib(binding))
        return None if is_free else held_by(slot, self.state.claims_on(slot, self.takes_over))

    def _lack_of_cards(self, match: Match) -> FitError:
        node, slots, devices = self.state.node.name, self.state.slots, self.request.server.device_requests
        device, missing = devices[match.unmet[0]], len(match.unmet)
        named = [slot for slot in slots if is_named(device, slot)]
        if not named:
            has = ", ".join(slot.id for slot in slots) if device.id and slots else inventory(slots)
            return FitError(f"no {device}", f"{node} has {has}", 1000 + missing)
        detail = f"{node} has {inventory(slots)}"
        if match.unlike:
            way_out = "to mix models, give each card an entry of its own in devices"
            return FitError(f"too few free cards of one model for {device.count} × {device}", f"{detail}; {way_out}", 1)
        useless = {slot.id: why for slot in named if (why := self._useless(slot, binding_for(device, slot)))}
        obstacles = [f"{slot} will not do: {why}" for slot, why in useless.items()]
        obstacles += filter(None, (self._obstacle(device, it) for it in named if it.id not in useless))
        wanted = sum(each.count for each in devices)
        lack = f"no free {device}" if wanted == 1 else f"too few free cards for {device.count} × {device}"
        if len(useless) == len(named):
            lack = f"no {device} that it can run on"
        elif wanted > 1:
            detail += f", which serve {wanted - missing} of the {wanted} wanted"
        detail = "; ".join([detail, *list(dict.fromkeys(obstacles))[:8]])
        return FitError(lack, detail, missing + len(useless) / len(named))
