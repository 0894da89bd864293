"""One node's part in a group: a server that spans several nodes."""

from __future__ import annotations

from dataclasses import dataclass

from .kinds import Address
from .schema import REQUIRED, Integer, ListOf, Text, key

MOST_NODES = 64


@dataclass(frozen=True)
class Member:
    rank: int = key(Integer(0, MOST_NODES - 1), "Its place in nodes. The first is the leader.", REQUIRED)
    nodes: tuple[str, ...] = key(ListOf(Text(), MOST_NODES), "The nodes of all members.", REQUIRED)
    addresses: tuple[str, ...] = key(ListOf(Address(), MOST_NODES), "Where the members reach one another.", REQUIRED)
    interface: str = key(Text(), "The interface that has its own address.", REQUIRED)
    port: int = key(Integer(1, 65535), "The leader's port at which the members meet.", REQUIRED)
    term: int = key(Integer(1), "Grows with every change of the group, so members of one start have the same.", 1)
    rdma: tuple[str, ...] = key(ListOf(Text()), "The InfiniBand device nodes that it is given.", ())

    @property
    def address(self) -> str:
        return self.addresses[self.rank]

    @property
    def formation(self) -> tuple[int, tuple[str, ...]]:
        """Equal for members that were started together."""
        return self.term, self.nodes


def follows(member: Member | None) -> bool:
    """A follower takes no requests."""
    return member is not None and member.rank > 0
