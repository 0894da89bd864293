"""Filters that serve this collection's playbooks. They are private: their names and results may change."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..module_utils._model.errors import SpecError
from ..module_utils._model.requests import Model
from ..module_utils._model.schema import plain
from ..module_utils._plan.orders import Orders
from ..module_utils._plan.plan import make_plan
from ..module_utils._plan.reading import read_fleet, read_nodes
from ..module_utils._plan.trips import trips_of
from ..plugin_utils._tables import Row, in_order, table, tunnels, url_from_here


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


def _upload(model: Model, folder: str) -> dict[str, str]:
    """The arguments of ansible.builtin.copy, which makes missing folders only for a `dest` that ends with a slash."""
    source = os.path.abspath(os.path.expanduser(str(model.source)))
    if os.path.isdir(source):
        return {"src": f"{source}/", "dest": f"{folder}{model.upload_name}/"}
    return {"src": source, "dest": folder}


def _uploads(trips: Sequence[Mapping[str, Orders]], node: Row) -> list[dict[str, str]]:
    servers = [server for trip in trips if node["name"] in trip for server in trip[node["name"]].instances]
    models = {model for server in servers if server.state != "absent" for model in server.models if model.copy}
    return [
        _upload(model, f"{node['state_dir']}/{model.upload_folder}/")
        for model in sorted(models, key=lambda model: model.name)
    ]


def rollout(spec: Any, everyone: Sequence[str], facts: Sequence[Row], check_mode: bool) -> dict[str, Any]:
    """Holds secrets."""
    read = {node["name"] for node in facts}
    unread = [{"name": name, "reachable": False} for name in everyone if name not in read]
    try:
        plan = make_plan(read_fleet(spec), read_nodes([*facts, *unread]))
    except SpecError as error:
        return {"lines": error.lines, "problems": error.lines, "notes": [], "waves": [], "uploads": {}}
    trips = trips_of(plan, at_once=check_mode)
    return {
        "lines": [*map(str, plan.steps), *(f"cannot place {name}" for name in plan.unplaced)] or ["Nothing to change."],
        "problems": [
            *(
                f"{name} cannot be placed: {why}"
                + (" The server that runs now is left as it is." if name in plan.current and plan.current[name].holder.status == "running" else "")
                for name, why in plan.unplaced.items()
            ),
            *plan.refused.values(),
        ],
        "notes": [
            f"{copy.holder.name} on {copy.node.name} is no longer declared, and was kept. "
            "To remove it, declare it with state: absent, or set prune: true."
            for copy in plan.undeclared
        ],
        "waves": [{node: plain(orders, secrets=True) for node, orders in trip.items()} for trip in trips],
        "uploads": {node["name"]: _uploads(trips, node) for node in facts},
    }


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
            "_rollout": rollout,
            "_deploy_table": deploy_table,
            "_status_table": status_table,
        }
