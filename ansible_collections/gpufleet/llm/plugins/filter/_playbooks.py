# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _playbooks
short_description: Private to this collection
author: The gpufleet developers (!UNKNOWN)
description:
  - The filters whose names start with an underscore serve this collection's playbooks and roles. Their names and
    results may change in any release.
"""

import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ansible.errors import AnsibleFilterError

from ..module_utils._model.errors import SpecError
from ..module_utils._model.facts import Node
from ..module_utils._model.fleet import Fleet
from ..module_utils._model.gateway import Gateway
from ..module_utils._model.requests import Model
from ..module_utils._model.schema import plain
from ..plugin_utils._control.local_shapes import with_local_shapes
from ..plugin_utils._plan.outcome import notes
from ..plugin_utils._plan.plan import Plan, make_plan
from ..plugin_utils._plan.requests.reading import read_fleet, read_nodes
from ..plugin_utils._plan.rollout.batches import Batch, batches_of, changes_in_words, questions, routing_batch
from ..plugin_utils._plan.rollout.routing import Router, gateways_of
from ..plugin_utils._report.fleet import report_data
from ..plugin_utils._report.page import report_page
from ..plugin_utils._report.tables import Row, in_order, table, tunnels, url_from_here


def spec_faults(spec: Any, owners: Sequence[str]) -> list[str]:
    """`owners` has each host's fleet name in the inventory; empty where it has none."""
    fleets = sorted({str(owner) or "none" for owner in owners})
    if len(fleets) > 1:
        return [
            f"the hosts have different fleets ({', '.join(fleets)}). Name one's hosts with -e gpufleet_hosts=GROUP."
        ]
    try:
        read_fleet(spec)
    except SpecError as error:
        return error.lines
    return []


def estimate(spec: Any) -> Any:
    """Holds secrets."""
    return questions(read_fleet(spec))["estimate"]


def _nodes(everyone: Sequence[str], facts: Sequence[Row], hosts: Row) -> tuple[Node, ...]:
    """What runs on a host that is down, or outside --limit, is unknown. Where it stands is in the inventory."""
    read = {node["name"] for node in facts}
    unread = [
        {"name": name, "reachable": False, "labels": hosts[name].get("gpufleet_labels")}
        for name in everyone
        if name not in read
    ]
    return read_nodes([*facts, *unread])


def _plan(fleet: Fleet, nodes: Sequence[Node]) -> Plan:
    return make_plan(fleet, with_local_shapes(fleet, nodes), time.time())


def _written(batch: Batch) -> dict[str, Any]:
    return {node: plain(orders, secrets=True) for node, orders in batch.items()}


def _upload(model: Model, folder: str) -> dict[str, str]:
    """The arguments of ansible.builtin.copy, which makes missing folders only for a `dest` that ends with a slash."""
    source = os.path.abspath(os.path.expanduser(str(model.source)))
    if os.path.isdir(source):
        return {"src": f"{source}/", "dest": f"{folder}{model.upload_name}/"}
    return {"src": source, "dest": folder}


def _uploads(batches: Sequence[Batch], node: Row) -> list[dict[str, str]]:
    servers = [server for batch in batches if node["name"] in batch for server in batch[node["name"]].instances]
    models = {model for server in servers if server.state != "absent" for model in server.models if model.copy}
    return [
        _upload(model, f"{node['state_dir']}/{model.upload_folder}/")
        for model in sorted(models, key=lambda model: model.name)
    ]


def rollout(spec: Any, everyone: Sequence[str], facts: Sequence[Row], hosts: Row, check_mode: bool) -> dict[str, Any]:
    """Holds secrets."""
    try:
        plan = _plan(read_fleet(spec), _nodes(everyone, facts, hosts))
    except SpecError as error:
        return {"lines": error.lines, "problems": error.lines, "notes": [], "waves": [], "uploads": {}, "routed": False}
    batches = batches_of(plan, at_once=check_mode)
    lines = [*changes_in_words(plan, batches), *(f"cannot place {name}" for name in plan.unplaced)]
    return {
        "lines": lines or ["Nothing to change."],
        "routed": bool(gateways_of(plan.fleet, plan.nodes)),
        "problems": [
            *(
                f"{name} cannot be placed: {why}"
                + (
                    " The server that runs now is left as it is."
                    if name in plan.current and plan.current[name].workload.status == "running"
                    else ""
                )
                for name, why in plan.unplaced.items()
            ),
            *plan.refused.values(),
        ],
        "notes": [
            *(
                f"{copy.workload.name} on {copy.node.name} is no longer declared, and was kept. "
                "To remove it, declare it with state: absent, or set prune: true."
                for copy in plan.undeclared
            ),
            *notes(plan),
        ],
        "waves": list(map(_written, batches)),
        "uploads": {node["name"]: _uploads(batches, node) for node in facts},
    }


def routes(spec: Any, everyone: Sequence[str], facts: Sequence[Row], hosts: Row) -> dict[str, Any]:
    """By node, the orders that point its gateway at the servers as they are. Holds secrets."""
    return _written(routing_batch(read_fleet(spec), {it.name: it for it in _nodes(everyone, facts, hosts)}))


def gateway_routes(spec: Any, everyone: Sequence[str], facts: Sequence[Row], hosts: Row, here: str) -> dict[str, Any]:
    """The routes of a gateway that may not exist yet."""
    try:
        fleet, nodes = read_fleet(spec), {it.name: it for it in _nodes(everyone, facts, hosts)}
    except SpecError as error:
        return {"faults": error.lines}
    if here not in gateways_of(fleet, nodes):
        nodes[here] = replace(nodes[here], gateways=(Gateway(fleet.name),))
    router = Router(fleet, nodes)
    return {"faults": [], "routes": plain(router.routes(here), secrets=True), "notes": list(router.notes())}


def report(spec: Any, everyone: Sequence[str], facts: Sequence[Row], hosts: Row, listed: Sequence[Row]) -> Row:
    """With no spec it shows only what runs."""
    try:
        data = report_data(_plan(read_fleet(spec) if spec else Fleet(""), _nodes(everyone, facts, hosts)), listed)
    except SpecError as error:
        raise AnsibleFilterError(str(error)) from None
    return {"json": json.dumps(data, indent=2) + "\n", "html": report_page(data)}


def _change(server: Row) -> str:
    actions = dict.fromkeys(step["action"] for step in server["steps"])
    return "FAILED" if server["error"] else ", ".join(actions) or "none"


def deploy_table(answers: Sequence[Row], hosts: Row) -> list[str]:
    servers = in_order([it for answer in answers for it in answer.get("instances", ())])
    servers = [it for it in servers if it["status"] != "absent" or it["changed"] or it["error"]]
    rows = [
        (
            it["name"],
            it["node"],
            ", ".join(it["cards"]),
            url_from_here(it, hosts),
            it["backend"] if it["status"] == "running" else None,
            it.get("runtime"),
            it["status"],
            _change(it),
        )
        for it in servers
    ]
    headings = ("INSTANCE", "NODE", "CARDS", "URL", "BACKEND", "RUNTIME", "STATUS", "CHANGE")
    chosen = {f"{it['node']}: {it['runtime_reason']}" for it in servers if "auto chose" in (it["runtime_reason"] or "")}
    deleted = [line for answer in answers for line in answer.get("summary", ()) if line.startswith("delete ")]
    return [*(table(headings, rows) if rows else ()), *tunnels(servers, hosts), *sorted(chosen), *deleted]


def status_table(found: Sequence[Row], hosts: Row) -> list[str]:
    servers = in_order(found)
    rows = [
        (
            it["name"],
            it["owner"],
            it["node"],
            ", ".join(it["cards"]),
            url_from_here(it, hosts),
            f"{it['engine']} {it['version'] or ''}".strip(),
            it["runtime"],
            it["status"],
            "healthy" if it["healthy"] else "no answer" if it["status"] == "running" else None,
            it["backend"],
        )
        for it in servers
    ]
    headings = ("INSTANCE", "OWNER", "NODE", "CARDS", "URL", "VERSION", "RUNTIME", "STATUS", "HEALTH", "BACKEND")
    notes = [f"{it['name']} has drifted: {'; '.join(it['drift'])}." for it in servers if it["drift"]]
    notes += [
        f"{it['name']}: {it['diagnosis']['summary']}"
        for it in servers
        if it.get("diagnosis") and it["backend"] != "gpu"
    ]
    return [*table(headings, rows), *notes, *tunnels(servers, hosts)] if rows else ["No servers."]


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "_spec_faults": spec_faults,
            "_estimate": estimate,
            "_routes": routes,
            "_gateway_routes": gateway_routes,
            "_report": report,
            "_rollout": rollout,
            "_deploy_table": deploy_table,
            "_status_table": status_table,
        }
