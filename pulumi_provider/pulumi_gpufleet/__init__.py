"""Declare LLM servers on your own GPU machines, as Pulumi resources."""

from .args import (
    DeviceArgs,
    FleetArgs,
    FleetInstanceArgs,
    HostPathArgs,
    InstanceArgs,
    ModelArgs,
    NodeArgs,
    OpenStackNodeArgs,
    SkuArgs,
    VolumeArgs,
)
from .openstack_node import OpenStackNode
from .resources import Fleet, Instance, Node, Sku

__all__ = [
    "DeviceArgs",
    "Fleet",
    "FleetArgs",
    "FleetInstanceArgs",
    "HostPathArgs",
    "Instance",
    "InstanceArgs",
    "ModelArgs",
    "Node",
    "NodeArgs",
    "OpenStackNode",
    "OpenStackNodeArgs",
    "Sku",
    "SkuArgs",
    "VolumeArgs",
]
