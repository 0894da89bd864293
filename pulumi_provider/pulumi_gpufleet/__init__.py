"""Declare LLM servers on your own GPU machines, as Pulumi resources."""

from importlib import import_module
from typing import TYPE_CHECKING

from .args import (
    DeviceArgs,
    FleetArgs,
    FleetInstanceArgs,
    GatewayArgs,
    GatewayKeyArgs,
    HostPathArgs,
    InstanceArgs,
    ModelArgs,
    ModelRouteArgs,
    NodeArgs,
    OpenStackNodeArgs,
    SkuArgs,
    VolumeArgs,
)
from .resources import Instance, Node, Sku

if TYPE_CHECKING:
    from .fleet import Fleet
    from .openstack_node import OpenStackNode
else:

    def __getattr__(name):
        """Every Pulumi command imports this package twice, so the planner and the cloud wait until they are used."""
        if name not in ("Fleet", "OpenStackNode"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(".fleet" if name == "Fleet" else ".openstack_node", __name__), name)


__all__ = [
    "DeviceArgs",
    "Fleet",
    "FleetArgs",
    "FleetInstanceArgs",
    "GatewayArgs",
    "GatewayKeyArgs",
    "HostPathArgs",
    "Instance",
    "InstanceArgs",
    "ModelArgs",
    "ModelRouteArgs",
    "Node",
    "NodeArgs",
    "OpenStackNode",
    "OpenStackNodeArgs",
    "Sku",
    "SkuArgs",
    "VolumeArgs",
]
