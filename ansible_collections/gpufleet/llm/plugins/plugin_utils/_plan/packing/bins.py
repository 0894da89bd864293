"""The packer's account of the nodes: light enough to try a placement and take it back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....module_utils._allocate.node_state import NodeState
from ....module_utils._allocate.ports import PortRequest
from ....module_utils._allocate.requests import PlacementRequest
from ....module_utils._allocate.scarcity import RequestClass, Scarcity
from ....module_utils._model.cards import Gpu
from ....module_utils._model.requests import PortRange
from ..limits.account import LimitAccount
from .device_state import DeviceStates, Moves


@dataclass(eq=False)
class Group:
    """Requests that can take one another's place."""

    members: list[PlacementRequest]
    request_class: RequestClass
    moves: Moves
    cpus: int
    memory_mib: int
    avoid: str | None  # the node that it is leaving
    ports: PortRange
    left: int = 0

    @property
    def example(self) -> PlacementRequest:
        return self.members[0]

    @property
    def is_particular(self) -> bool:
        """It cares which of the nodes that fit it gets."""
        return bool(self.example.rules.spread or self.example.rules.prefer_node)

    def is_over_quota(self, limits: LimitAccount | None) -> bool:
        return bool(limits and limits.quota.refuse(self.example))


class Item(NamedTuple):
    """One placed member of a group."""

    group: Group
    slots: tuple[int, ...]
    taken_mib: tuple[int | None, ...]


class Bin:
    """A view of a node's state in numbers, with what is packed but not yet committed. `fits` has the last word."""

    def __init__(
        self, node_state: NodeState, scarcity: Scarcity, device_states: DeviceStates, limits: LimitAccount | None
    ) -> None:
        self.node_state, self.device_states, self.limits = node_state, device_states, limits
        self.name = name = node_state.node.name
        self.platform, self.types = scarcity.platform_kinds[name], scarcity.types[name]
        self.selectors = scarcity.selectors[name]
        self.reset()

    def reset(self) -> None:
        """To the node's state as it now is."""
        node, states = self.node_state, self.device_states
        candidates = tuple(states.candidate(self.types[slot.id], node.free(slot)) for slot in node.slots)
        self.state = self.first_state = states.state(self.selectors, candidates)
        self.cpus = self.first_cpus = max(0, node.free_cpus)
        self.memory_mib = self.first_memory_mib = max(0, node.free_memory_mib)
        self.items: list[Item] = []

    def cards(self, slots: Sequence[int]) -> tuple[Gpu, ...]:
        return tuple(self.node_state.slots[at].card for at in slots)

    def has_port(self, group: Group) -> bool:
        return self.node_state.ports.has_one_for(PortRequest(self.name, group.ports))

    def suits(self, group: Group) -> bool:
        """But for its cards, its port and the limits."""
        is_open = group.avoid != self.name and self.platform not in group.request_class.closed
        return is_open and group.cpus <= self.cpus and group.memory_mib <= self.memory_mib

    def try_put(self, item: Item) -> bool:
        """The item's cards must be free."""
        group = item.group
        if not (self.suits(group) and self.has_port(group)):
            return False
        if self.limits and self.limits.refuse(group.example, self.name, self.cards(item.slots)):
            return False
        self.put(item)
        return True

    def try_group(self, group: Group) -> Item | None:
        for move in group.moves[self.state] if self.suits(group) else ():
            if self.try_put(item := Item(group, move.slots, move.taken_mib)):
                return item
        return None

    def put(self, item: Item) -> None:
        self.items.append(item)
        self.state = self.device_states.after(self.state, item.slots, item.taken_mib)
        self._count(item, 1)
        if self.limits:
            self.limits.take(item.group.example, self.name, self.cards(item.slots))

    def lift(self, items: Sequence[Item]) -> None:
        for item in items:
            self.items.remove(item)
            self._count(item, -1)
            if self.limits:
                self.limits.release(item.group.example, self.name, self.cards(item.slots))
        slots = [at for item in self.items for at in item.slots]
        self.state = self.device_states.after(
            self.first_state, slots, [it for item in self.items for it in item.taken_mib]
        )

    def _count(self, item: Item, sign: int) -> None:
        self.cpus -= sign * item.group.cpus
        self.memory_mib -= sign * item.group.memory_mib
        item.group.left -= sign
        self.node_state.ports.request(PortRequest(self.name, item.group.ports), sign)
