"""What a Fleet does for its gateways beyond a rollout."""

from __future__ import annotations

import contextlib
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._model.gateway import GatewaySpec
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain, read
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.plan import Plan
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout.gateways import listening_at, removal

from .inputs import NodeInputs, Props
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


def _facts(node: NodeInputs) -> Props:
    with contextlib.suppress(AwayError):
        return dict(call_node(node, "facts", {})["facts"])
    return {}


def loses_gateway(node: NodeInputs, owner: str, stay: Nodes) -> bool:
    """For a node that leaves the fleet. It may be one that stays, under another name."""
    facts = _facts(node)
    if not any(it["owner"] == owner and it.get("declared") for it in facts.get("gateways", ())):
        return False
    others = map(_facts, stay.values())
    return not any(all(it.get(name) == facts.get(name) for name in ("network_id", "state_dir")) for it in others)


def remove_gateway(node: NodeInputs, owner: str, token: str) -> None:
    """Unless it is the role's, or a successor's."""
    with contextlib.suppress(AwayError):
        call_node(node, "converge", plain(removal(owner, token)))
