"""The interfaces over which a group's members talk, and the port at which they meet."""

from __future__ import annotations

import ipaddress
import zlib
from collections.abc import Collection, Sequence

from ....module_utils._model.facts import Node
from ....module_utils._model.member import Interface, Member

MEETING_PORTS = range(29500, 30000, 10)  # SGLang also takes the next few
_UNKNOWN = Interface("", "0.0.0.0")


def _network(it: Interface) -> object:
    return ipaddress.ip_interface(f"{it.address}/{it.prefix}").network


def _is_named(it: Interface, interconnect: str | None) -> bool:
    try:
        return interconnect in (None, it.name) or ipaddress.ip_address(it.address) in ipaddress.ip_network(
            str(interconnect), strict=False
        )
    except ValueError:
        return False


def usable_interfaces(node: Node, interconnect: str | None) -> list[Interface]:
    """Facts that list none are no reason to refuse."""
    return [_UNKNOWN] if node.interfaces is None else [it for it in node.interfaces if _is_named(it, interconnect)]


def _worth(links: Sequence[Interface]) -> tuple[bool, int, bool]:
    is_private = all(ipaddress.ip_address(it.address).is_private for it in links)
    return all(it.rdma for it in links), min(it.speed_mbps for it in links), is_private


def choose_interfaces(nodes: Sequence[Node], interconnect: str | None) -> list[Interface]:
    """Those of the best network that all are on. With none, each node's usual way out, trusting in routes."""
    usable = [usable_interfaces(node, interconnect) for node in nodes]
    by_network = [{_network(it): it for it in reversed(own)} for own in usable]
    shared = (_network(it) for it in usable[0] if all(_network(it) in own for own in by_network))
    # A link that each node has to itself, such as that to its management controller, has the same address on all.
    candidates = ([own[it] for own in by_network] for it in shared)
    ways = [way for way in candidates if len({link.address for link in way}) == len(nodes)]
    outside = [min(own, key=lambda it: it.address != node.addresses.get("outside")) for node, own in zip(nodes, usable)]
    return max(ways, key=_worth, default=outside)


def still_holds(member: Member, node: Node, interconnect: str | None) -> bool:
    """Whether the node has the address and the devices that it was started with."""
    usable = {(it.name, it.address) for it in usable_interfaces(node, interconnect)}
    return node.interfaces is None or ((member.interface, member.address) in usable and {*member.rdma} <= {*node.rdma})


def meeting_port(name: str, leader: Node, taken: Collection[int]) -> int | None:
    """Never that of its last start, so that no member of that can join. `name` makes the choice repeatable."""
    busy = {*taken, *leader.listening, *(it.member.port for it in leader.instances if it.member)}
    start = zlib.crc32(name.encode()) % len(MEETING_PORTS)
    ports = (*MEETING_PORTS[start:], *MEETING_PORTS[:start])
    return next((it for it in ports if busy.isdisjoint(range(it, it + MEETING_PORTS.step))), None)


def members_on(nodes: Sequence[Node], interconnect: str | None, port: int) -> list[Member]:
    links, names = choose_interfaces(nodes, interconnect), tuple(node.name for node in nodes)
    addresses = tuple(it.address for it in links)
    return [Member(rank, names, addresses, links[rank].name, port, node.rdma) for rank, node in enumerate(nodes)]
