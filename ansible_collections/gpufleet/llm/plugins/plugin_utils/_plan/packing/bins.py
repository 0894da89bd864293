"""The packer's account of the nodes: light enough to try a placement and take it back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....module_utils._allocate.node_state import Room
from ....module_utils._allocate.requests import Demand
from ....module_utils._allocate.scarcity import Wish
from ....module_utils._model.cards import Gpu
from ....module_utils._model.server import DEFAULT_PORTS
from ..limits.account import Limits
from .device_state import Deck, Decks, Moves

UNLIMITED = 10**15  # what a node has of a resource that its facts do not state


def micro(cpus: float) -> int:
    """Cores are counted in whole millionths, so that taking and giving back is exact."""
    return round(cpus * 10**6)


@dataclass(eq=False)
class Kind:
    """Demands that can take one another's place."""

    members: list[Demand]
    wish: Wish
    moves: Moves
    cpus: int
    memory_mib: int
    avoid: str | None  # the node that it is leaving
    left: int = 0

    @property
    def example(self) -> Demand:
        return self.members[0]

    @property
    def is_particular(self) -> bool:
        """It cares which of the nodes that fit it gets."""
        return bool(self.example.rules.spread or self.example.rules.prefer_node)


class Item(NamedTuple):
    """One placed member of a kind."""

    kind: Kind
    slots: tuple[int, ...]
    taken_mib: tuple[int | None, ...]


class Bin:
    def __init__(self, room: Room, deck: Deck, decks: Decks, limits: Limits | None) -> None:
        node = room.node
        self.room, self.name, self.decks, self.limits = room, node.name, decks, limits
        self.deck = self.first_deck = deck
        self.cpus = self.first_cpus = UNLIMITED if node.cpus is None else max(0, micro(node.cpus - room.cpus))
        self.memory_mib = UNLIMITED if node.memory_mib is None else max(0, node.memory_mib - room.memory_mib)
        self.first_memory_mib = self.memory_mib
        self.items: list[Item] = []

    def cards(self, slots: Sequence[int]) -> tuple[Gpu, ...]:
        return tuple(self.room.slots[at].card for at in slots)

    def has_port(self, kind: Kind) -> bool:
        """Counts every new server whose range overlaps as taking one, unless its range is wider."""
        ports, taken = kind.example.server.port or DEFAULT_PORTS, self.room.ports
        size = ports.last - ports.first + 1
        if len(taken) + len(self.items) < size:
            return True
        theirs = (item.kind.example.server.port or DEFAULT_PORTS for item in self.items)
        rivals = sum(it.first <= ports.last and ports.first <= it.last and it.last - it.first < size for it in theirs)
        return sum(port in ports for port in taken) + rivals < size

    def try_put(self, item: Item) -> bool:
        """The item's cards must be free."""
        kind = item.kind
        if kind.cpus > self.cpus or kind.memory_mib > self.memory_mib or kind.avoid == self.name:
            return False
        if not self.has_port(kind):
            return False
        if self.limits and self.limits.refuse(kind.example, self.name, self.cards(item.slots)):
            return False
        self.put(item)
        return True

    def try_kind(self, kind: Kind) -> Item | None:
        if kind.cpus <= self.cpus and kind.memory_mib <= self.memory_mib:
            for move in kind.moves[self.deck]:
                if self.try_put(item := Item(kind, move.slots, move.taken_mib)):
                    return item
        return None

    def put(self, item: Item) -> None:
        self.items.append(item)
        self.deck = self.decks.after(self.deck, item.slots, item.taken_mib)
        self._count(item, 1)
        if self.limits:
            self.limits.take(item.kind.example, self.name, self.cards(item.slots))

    def lift(self, items: Sequence[Item]) -> None:
        for item in items:
            self.items.remove(item)
            self._count(item, -1)
            if self.limits:
                self.limits.release(item.kind.example, self.name, self.cards(item.slots))
        slots = [at for item in self.items for at in item.slots]
        self.deck = self.decks.after(self.first_deck, slots, [it for item in self.items for it in item.taken_mib])

    def _count(self, item: Item, sign: int) -> None:
        self.cpus -= sign * item.kind.cpus
        self.memory_mib -= sign * item.kind.memory_mib
        item.kind.left -= sign
