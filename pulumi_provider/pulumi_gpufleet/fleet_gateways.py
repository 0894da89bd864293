"""What a Fleet does for its gateways beyond a rollout."""

from __future__ import annotations

import contextlib
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._model.gateway import GatewaySpec
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain, read
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.plan import Plan
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout.gateways import listening_at, removal

from .inputs import NodeInputs
from .presence import AwayError, call_node
from .records import record_of
from .rollout import Nodes


def gateway_urls(plan: Plan, nodes: Nodes) -> dict[str, str]:
    """Of the declared ones only: what the role does must not show as a change to the stack."""
    found = listening_at(plan.fleet, plan.nodes) if plan.fleet.gateway else ()
    return {it["node"]: record_of(nodes[it["node"]], it)["url"] for it in found}


def share_a_port(stored: Any, new: GatewaySpec | None) -> bool:
    old = read(GatewaySpec, stored, lenient=True) if stored else None
    if not (old and new and old.state == new.state == "present"):
        return False
    return bool(set(old.node) & set(new.node) and set(old.ports.values()) & set(new.ports.values()))


def _place(node: NodeInputs) -> tuple[str | None, str | None] | None:
    with contextlib.suppress(AwayError):
        facts = call_node(node, "facts", {})["facts"]
        return facts.get("network_id"), facts.get("state_dir")
    return None


def remove_gateway(node: NodeInputs, owner: str, token: str, stay: Nodes) -> None:
    """Unless it is the role's or a successor's, or the node is one that stays, under another name."""
    if not stay or _place(node) not in map(_place, stay.values()):
        with contextlib.suppress(AwayError):
            call_node(node, "converge", plain(removal(owner, token)))
