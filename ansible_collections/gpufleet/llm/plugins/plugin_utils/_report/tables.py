"""The tables that the playbooks end with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._model.instance import split_replica
from .addresses import outside_url, tunnel_command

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


def _remote(server: Row, hosts: Row) -> Row | None:
    """Its host, if that is another machine."""
    return hosts[server["node"]] if server["node"] in hosts and _is_remote(hosts[server["node"]]) else None


def url_from_here(server: Row, hosts: Row) -> str | None:
    host = _remote(server, hosts)
    return outside_url(server, _address(host)) if host else server.get("url")


def tunnels(servers: Sequence[Row], hosts: Row) -> list[str]:
    lines: list[str] = []
    for server in servers:
        if host := _remote(server, hosts):
            port = ["-p", str(host["ansible_port"])] if host.get("ansible_port") else []
            login = f"{host['ansible_user']}@{_address(host)}" if host.get("ansible_user") else _address(host)
            if command := tunnel_command(server, [*port, login]):
                lines.append(f"{server['name']} listens on its node's loopback. Reach it with: {command}")
    return lines
