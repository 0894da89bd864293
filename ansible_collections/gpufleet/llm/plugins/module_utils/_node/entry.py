"""The node's one entry: a request in, an answer out, both JSON.

    {"op": ..., "node": the node's name, "settings": host variables, "check": bool, "args": {...}}

An answer with `errors` has failed, and one with `faults` was refused before anything was read.
"""

# The core also runs without Ansible.
# pylint: disable=ansible-bad-function
from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .._allocate.decision import read_orders
from .._model.errors import GpufleetError, SpecError
from .._model.facts import NodeSettings
from .._model.orders import Orders
from .._model.query import Query
from .._model.requests import Devices
from .._model.schema import read, read_with, suggest
from .converge.boot import after_boot
from .converge.operation import Converge
from .converge.proposal import explain
from .ledger import Entry
from .listing import facts, list_servers, overview
from .machine import Machine
from .models.uploads import has_upload, receive_upload
from .models.volume import mount_volume

Answer = dict[str, Any]


def _converge(machine: Machine, args: Mapping[str, Any]) -> Answer:
    orders = read_orders(args)
    if orders.routes is None:
        return Converge(machine, orders).run()
    from .gateway.operations import route  # few nodes have a use for it

    return route(machine, orders.owner, orders.routes)


def _gateway(machine: Machine, args: Mapping[str, Any]) -> Answer:
    from .gateway.operations import configure

    return configure(machine, args)


def _sync_devices(machine: Machine, args: Mapping[str, Any]) -> Answer:
    devices = read_with(Devices(), args["devices"], "devices") or ()
    entries, instance = machine.entries(), f"{args['owner']}/{args['name']}"
    good = entries.get(instance, Entry()).good
    if good is None:
        raise GpufleetError(f"there is no server {instance} on {machine.name}. {suggest(instance, entries, 'servers')}")
    whole = machine.state.with_secrets(good)
    if whole is None:
        raise GpufleetError(f"the files of {instance} are gone from {machine.state.root}. Deploy it again.")
    return Converge(machine, Orders(owner=good.owner, instances=(replace(whole.spec, devices=devices),))).run()


# By name: whether it can change the node, and what it does.
OPERATIONS: dict[str, tuple[bool, Callable[[Machine, Mapping[str, Any]], Answer]]] = {
    "facts": (False, facts),
    "list": (False, lambda machine, args: {"instances": list_servers(machine, read(Query, args))}),
    "overview": (False, overview),
    "converge": (True, _converge),
    "sync_devices": (True, _sync_devices),
    "gateway": (True, _gateway),
    "boot": (True, after_boot),
    "has_upload": (False, has_upload),
    "receive_upload": (True, receive_upload),
    "mount_volume": (True, mount_volume),
}


# These work on any node, also one whose state folder this user cannot write to.
DOCTOR_OPERATIONS = ("examine", "remediate", "watch", "watchdog")


def handle(request: Mapping[str, Any]) -> Answer:
    try:
        settings = read(NodeSettings, request.get("settings") or {})
        if request["op"] in DOCTOR_OPERATIONS:
            from .doctor.operations import operate  # large, and no other operation has a use for it

            answer = operate(request["op"], settings, request.get("args") or {}, check=bool(request.get("check")))
            return {"errors": [], **answer}
        changes, operation = OPERATIONS[request["op"]]
        read_only = not changes or bool(request.get("check"))
        machine = Machine(request.get("node") or os.uname().nodename, settings, read_only=read_only)
        return {"errors": [], **operation(machine, request.get("args") or {}), "warnings": machine.warnings}
    except SpecError as error:
        return {"errors": error.lines, "faults": list(error.faults)}
    except (GpufleetError, OSError) as error:
        return {"errors": [explain(error)]}


def main() -> None:
    """A unit gives its request, which holds no secret, as the argument; its failure then shows in systemctl."""
    answer = handle(json.loads(sys.argv[1] if sys.argv[1:] else sys.stdin.buffer.readline()))
    # On a line of its own, since a login script may have printed something.
    print("\n" + json.dumps(answer))
    if sys.argv[1:] and answer["errors"]:
        sys.exit(1)
