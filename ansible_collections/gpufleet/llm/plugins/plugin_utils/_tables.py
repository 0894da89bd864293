"""The tables that the playbooks end with."""

from __future__ import annotations

import contextlib
import ipaddress
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from ..module_utils._model.fleet import split_replica
from ..module_utils._model.stamp import host_port

Row = Mapping[str, Any]


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [list(headings), *([str(cell or "-") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells]


def in_order(servers: Sequence[Row]) -> list[Row]:
    return sorted(servers, key=lambda server: (server["owner"], split_replica(server["name"]), server["node"]))


def _is_remote(host: Row) -> bool:
    return str(host.get("ansible_connection", "ssh")).rpartition(".")[2] != "local"


def _address(host: Row) -> str:
    return str(host.get("ansible_host") or host["inventory_hostname"])


def _remote(server: Row, hosts: Row) -> tuple[Row, ipaddress.IPv4Address | ipaddress.IPv6Address] | None:
    """Its host and address, if it is on another machine and Ansible has not masked either as part of a secret."""
    with contextlib.suppress(ValueError):
        if server["node"] in hosts and _is_remote(hosts[server["node"]]):
            return hosts[server["node"]], ipaddress.ip_address(server.get("address", ""))
    return None


def url_from_here(server: Row, hosts: Row) -> str | None:
    remote = _remote(server, hosts)
    if remote and remote[1].is_unspecified:
        return f"http://{host_port(_address(remote[0]), server['port'])}"
    return server.get("url")


def tunnels(servers: Sequence[Row], hosts: Row) -> list[str]:
    """A loopback URL on another machine is of no use without one."""
    lines: list[str] = []
    for server in servers:
        remote = _remote(server, hosts)
        if remote and remote[1].is_loopback:
            host = remote[0]
            port = ["-p", str(host["ansible_port"])] if host.get("ansible_port") else []
            login = f"{host['ansible_user']}@{_address(host)}" if host.get("ansible_user") else _address(host)
            forward = f"{server['port']}:{host_port(server['address'], server['port'])}"
            command = shlex.join(["ssh", "-N", "-L", forward, *port, login])
            lines.append(f"{server['name']} listens on its node's loopback. Reach it with: {command}")
    return lines
