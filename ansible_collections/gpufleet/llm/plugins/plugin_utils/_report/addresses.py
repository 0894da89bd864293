"""How the controller reaches a server on another machine. Both front ends show this."""

from __future__ import annotations

import ipaddress
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._model.revision import host_port


def _address(server: Mapping[str, Any]) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(server.get("address") or "")
    except ValueError:  # it is absent, or Ansible has masked a part of it as a secret
        return None


def outside_url(server: Mapping[str, Any], host: str) -> str | None:
    address = _address(server)
    scheme = (server.get("url") or "http").partition(":")[0]
    return f"{scheme}://{host_port(host, server['port'])}" if address and address.is_unspecified else server.get("url")


def tunnel_command(server: Mapping[str, Any], destination: Sequence[str]) -> str | None:
    """A loopback URL on another machine is of no use without one. `destination` is ssh's arguments."""
    address = _address(server)
    if not address or not address.is_loopback or server.get("rank"):
        return None
    forward = f"{server['port']}:{host_port(server['address'], server['port'])}"
    return shlex.join(["ssh", "-N", "-L", forward, *destination])
