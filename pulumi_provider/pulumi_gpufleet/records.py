"""Servers as state keeps them: what they are, without process ids or sensor readings."""

from __future__ import annotations

from typing import Any

from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.transport import destination, say
from ansible_collections.gpufleet.llm.plugins.plugin_utils._report.addresses import outside_url, tunnel_command

from .inputs import NodeInputs, Props
from .presence import AwayError
from .provider_base import present

_KEYS = ("name", "status", "drift", "url", "port", "devices", "backend", "runtime", "spec_hash")


def record_of(node: NodeInputs, server: Props) -> dict[str, Any]:
    record = {name: server.get(name) for name in _KEYS}
    if node.host:
        record["url"] = outside_url(server, node.host.rpartition("@")[2])
    return present({**record, "devices": list(map(present, server.get("devices", ())))})


def tunnel_to(node: NodeInputs, server: Props) -> str | None:
    return tunnel_command(server, destination(node)) if node.host else None


def while_away(record: Props, away: AwayError) -> dict[str, Any]:
    """It may come back with other cards, but keeps its address."""
    return present({**record, "status": away.status, "drift": [], "devices": [], "backend": None})


def warn_left_behind(node: NodeInputs, owner: str, away: AwayError) -> None:
    if away.status == "stopped":
        say(f"warning: {node.name} is not running, so servers of {owner} stay on its disk until it is deleted too.")
