"""One node's part in a group: a server that spans several nodes."""

from __future__ import annotations

from dataclasses import dataclass

from .kinds import Address
from .schema import REQUIRED, Flag, Integer, ListOf, Text, key

MOST_NODES = 64


@dataclass(frozen=True)
class Interface:
    name: str = key(Text(), "Its name, such as eth0.", REQUIRED)
    address: str = key(Address(), "Its IPv4 address.", REQUIRED)
    prefix: int = key(Integer(0, 32), "The length of its network's prefix.", 32)
    speed_mbps: int = key(Integer(), "Its speed; 0 if it does not say.", 0)
    rdma: bool = key(Flag(), "Its adapter speaks InfiniBand or RoCE.", False)


@dataclass(frozen=True)
class Member:
    rank: int = key(Integer(0, MOST_NODES - 1), "Its place in nodes. The first is the leader.", REQUIRED)
    nodes: tuple[str, ...] = key(ListOf(Text(), MOST_NODES), "The nodes of all members.", REQUIRED)
    addresses: tuple[str, ...] = key(ListOf(Address(), MOST_NODES), "Where the members reach one another.", REQUIRED)
    interface: str = key(Text(), "The interface that has its own address.", REQUIRED)
    port: int = key(Integer(1, 65535), "The leader's port at which the members meet.", REQUIRED)
    rdma: tuple[str, ...] = key(ListOf(Text()), "The InfiniBand device nodes that it is given.", ())

    @property
    def address(self) -> str:
        return self.addresses[self.rank]


def follows(member: Member | None) -> bool:
    """A follower takes no requests."""
    return member is not None and member.rank > 0
