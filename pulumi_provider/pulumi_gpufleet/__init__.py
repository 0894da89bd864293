"""Declare LLM servers on your own GPU machines, as Pulumi resources."""

from .args import DeviceArgs, HostPathArgs, InstanceArgs, ModelArgs, NodeArgs, SkuArgs, VolumeArgs
from .resources import Instance, Node, Sku

__all__ = [
    "DeviceArgs",
    "HostPathArgs",
    "Instance",
    "InstanceArgs",
    "ModelArgs",
    "Node",
    "NodeArgs",
    "Sku",
    "SkuArgs",
    "VolumeArgs",
]
