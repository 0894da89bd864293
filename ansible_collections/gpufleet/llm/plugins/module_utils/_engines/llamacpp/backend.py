"""Where llama-server has put a model, from its log and its settings."""

from __future__ import annotations

import re

from ..._model.server import Server
from .settings import LAYERS, OFFLOADS, setting

EXPLANATIONS = {
    "cpu": "It found no card: check that image or executable is a build for the cards' vendor, and their driver.",
    "partial": "It may keep layers in the node's memory, as require_gpu, args or env let it.",
}


def fits_itself(server: Server) -> bool:
    """Whether it is left to keep in the node's memory what the cards cannot hold."""
    return server.gpu_need is not True


def backend_of(server: Server, log: str) -> str:
    """Earlier builds log how many layers a card has. Later ones list only their devices."""
    layers = re.findall(r"offloaded (\d+)/(\d+) layers to GPU", log)
    devices = re.findall(r"  - (\w+) *: ", log.rpartition("device_info:")[2]) if "device_info:" in log else []
    asked = setting(server, LAYERS)
    if not server.devices or asked == "0" or (devices and {"CPU", "BLAS"}.issuperset(devices)):
        return "cpu"
    if layers and layers[-1][0] == "0":
        return "cpu"
    if layers:
        is_split = layers[-1][0] != layers[-1][1]
    else:
        is_all = asked == "all" or (asked is not None and asked.isdigit() and int(asked) >= 99)
        is_split = fits_itself(server) if asked is None else not is_all
    if is_split or any(setting(server, flags) is not None for flags in OFFLOADS):
        return "partial"
    return "gpu" if layers or devices else "unknown"
