"""Servers that others can reach without a credential."""

from __future__ import annotations

import ipaddress

from .._model.revision import host_port
from .._model.server import LOOPBACK, Server


def exposure(server: Server, address: str, port: int) -> str | None:
    """The warning, if one is due."""
    is_local = address == LOOPBACK or ipaddress.ip_address(address).is_loopback  # the first is quick
    if is_local or server.state != "started" or server.allow_from or server.api_key:
        return None
    return (
        f"{server.name} listens on {host_port(address, port)} with no authentication: whoever reaches it "
        "can use and manage its models. Set allow_from, and put the gateway in front of it."
    )
