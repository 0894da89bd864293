"""The packer's account of the nodes: light enough to try a placement and take it back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....module_utils._allocate.node_state import NodeState
from ....module_utils._allocate.requests import PlacementRequest
from ....module_utils._allocate.scarcity import RequestClass
from ....module_utils._model.cards import Gpu
from ....module_utils._model.server import DEFAULT_PORTS
from ..limits.account import LimitAccount
from .device_state import DeviceState, DeviceStates, Moves

UNLIMITED = 10**15  # what a node has of a resource that its facts do not state


def micro(cpus: float) -> int:
    """Cores are counted in whole millionths, so that taking and giving back is exact."""
    return round(cpus * 10**6)


@dataclass(eq=False)
class Group:
    """Demands that can take one another's place."""

    members: list[PlacementRequest]
    request_class: RequestClass
    moves: Moves
    cpus: int
    memory_mib: int
    avoid: str | None  # the node that it is leaving
    left: int = 0

    @property
    def example(self) -> PlacementRequest:
        return self.members[0]

    @property
    def is_particular(self) -> bool:
        """It cares which of the nodes that fit it gets."""
        return bool(self.example.rules.spread or self.example.rules.prefer_node)


class Item(NamedTuple):
    """One placed member of a kind."""

    group: Group
    slots: tuple[int, ...]
    taken_mib: tuple[int | None, ...]


class Bin:
    def __init__(
        self, node_state: NodeState, state: DeviceState, device_states: DeviceStates, limits: LimitAccount | None
    ) -> None:
        node = node_state.node
        self.node_state, self.name, self.device_states, self.limits = node_state, node.name, device_states, limits
        self.state = self.first_state = state
        self.cpus = self.first_cpus = UNLIMITED if node.cpus is None else max(0, micro(node.cpus - node_state.cpus))
        self.memory_mib = UNLIMITED if node.memory_mib is None else max(0, node.memory_mib - node_state.memory_mib)
        self.first_memory_mib = self.memory_mib
        self.items: list[Item] = []

    def cards(self, slots: Sequence[int]) -> tuple[Gpu, ...]:
        return tuple(self.node_state.slots[at].card for at in slots)

    def has_port(self, group: Group) -> bool:
        """Counts every new server whose range overlaps as taking one, unless its range is wider."""
        ports, taken = group.example.server.port or DEFAULT_PORTS, self.node_state.ports
        size = ports.last - ports.first + 1
        if len(taken) + len(self.items) < size:
            return True
        theirs = (item.group.example.server.port or DEFAULT_PORTS for item in self.items)
        rivals = sum(it.first <= ports.last and ports.first <= it.last and it.last - it.first < size for it in theirs)
        return sum(port in ports for port in taken) + rivals < size

    def try_put(self, item: Item) -> bool:
        """The item's cards must be free."""
        group = item.group
        if group.cpus > self.cpus or group.memory_mib > self.memory_mib or group.avoid == self.name:
            return False
        if not self.has_port(group):
            return False
        if self.limits and self.limits.refuse(group.example, self.name, self.cards(item.slots)):
            return False
        self.put(item)
        return True

    def try_kind(self, group: Group) -> Item | None:
        if group.cpus <= self.cpus and group.memory_mib <= self.memory_mib:
            for move in group.moves[self.state]:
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
