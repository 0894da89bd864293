"""The way to an OpenStack server: a network, a port that admits only the given addresses, and a floating IP."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from pulumi import Output, Resource, ResourceOptions

from .openstack_inputs import OpenStackInputs

Options = Callable[..., ResourceOptions]


class Access(NamedTuple):
    network_id: Output[str]
    port_id: Output[str]
    address: Output[str]  # the one to connect to
    private_address: Output[str]
    parts: list[Resource]  # all that a connection needs


def _security_group(networking: Any, name: str, inputs: OpenStackInputs, ssh_port: int, options: Options) -> list[Any]:
    """The group, then its rules. Neutron itself adds the ones that let everything out."""
    group = networking.SecGroup(name, description="Who may reach a gpufleet node", opts=options())
    ranges = {(ssh_port, ssh_port), *((it.first, it.last) for it in inputs.open_ports)}
    rules = [
        networking.SecGroupRule(
            f"{name}-{source.replace(':', '_')}-{first}-{last}",
            security_group_id=group.id,
            direction="ingress",
            ethertype="IPv6" if ":" in source else "IPv4",
            protocol="tcp",
            port_range_min=first,
            port_range_max=last,
            remote_ip_prefix=source,
            opts=options(),
        )
        for source in dict.fromkeys(inputs.allow_from)
        for first, last in sorted(ranges)
    ]
    return [group, *rules]


def make_access(
    networking: Any, name: str, inputs: OpenStackInputs, ssh_port: int, chosen: Output[Any], options: Options
) -> Access:
    group, *parts = _security_group(networking, name, inputs, ssh_port, options)
    if inputs.network:
        network_id, fixed_ips = chosen["own"]["id"], None
    else:
        network_id = networking.Network(name, opts=options()).id
        subnet = networking.Subnet(
            name,
            network_id=network_id,
            cidr=inputs.cidr,
            ip_version=4,
            dns_nameservers=list(inputs.dns) or None,
            opts=options(),
        )
        router = networking.Router(name, external_network_id=chosen["external"]["id"], opts=options())
        parts.append(networking.RouterInterface(name, router_id=router.id, subnet_id=subnet.id, opts=options()))
        fixed_ips = [{"subnet_id": subnet.id}]
    # A port of its own outlives the server, so a successor has the same addresses.
    port = networking.Port(
        name, network_id=network_id, fixed_ips=fixed_ips, security_group_ids=[group.id], opts=options()
    )
    private = port.all_fixed_ips.apply(lambda addresses: min(addresses, key=lambda it: ":" in it))
    # Another node on this network needs its router too.
    routed = Output.all(network_id, parts[-1].id).apply(lambda both: both[0])
    if not inputs.floats:
        return Access(routed, port.id, private, private, parts)
    floating = networking.FloatingIp(
        name, pool=chosen["external"]["name"], port_id=port.id, opts=options(depends_on=parts)
    )
    return Access(routed, port.id, floating.address, private, [*parts, floating])
