"""The operations that change servers. Orders are first kept away from records that cannot be read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..._allocate.decision import read_orders
from ..._model.errors import GpufleetError
from ..._model.orders import Orders
from ..._model.requests import Devices
from ..._model.schema import read_with, suggest
from ..._model.staging import PREPARE
from ..ledger import Entry
from ..machine import Machine
from .operation import Converge


def _carry_out(machine: Machine, orders: Orders) -> dict[str, Any]:
    entries = machine.entries()
    if not machine.unreadable_records:
        return Converge(machine, orders).run(entries)
    named = {server.name for server in orders.instances}
    refused = {
        record.name: record
        for record in machine.unreadable_records.values()
        if record.owner == orders.owner and (orders.prune or record.name in named)
    }
    others = replace(orders, instances=tuple(server for server in orders.instances if server.name not in refused))
    if orders.clean or any(server.purge for server in orders.instances):
        names = ", ".join(machine.unreadable_records)
        machine.notes.append(f"No data is deleted on {machine.name} while the record of {names} cannot be read.")
    answer = Converge(machine, others).run(entries)
    for name, record in refused.items():
        outcome = {"changed": False, "steps": [], "error": record.refusal, "diagnosis": None, "runtime_reason": None}
        answer["instances"].append({**record.description(machine.name), **outcome})
        answer["errors"].append(f"{name} on {machine.name}: {record.refusal}")
    return answer


def converge(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    orders = read_orders(args)
    if orders.stage and orders.stage.phase != PREPARE and not machine.read_only:
        from .stages import Stages  # few fleets have groups

        return Stages(machine, orders, orders.stage).run()
    if orders.routes is None:
        return _carry_out(machine, orders)
    from ..gateway.operations import carry_out  # few nodes have a use for it

    return carry_out(machine, orders)


def sync_devices(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    devices = read_with(Devices(), args["devices"], "devices") or ()
    entries, instance = machine.entries(), f"{args['owner']}/{args['name']}"
    if record := machine.unreadable_records.get(instance):
        raise GpufleetError(f"{record.name} on {machine.name}: {record.refusal}")
    good = entries.get(instance, Entry()).good
    if good is None:
        raise GpufleetError(f"there is no server {instance} on {machine.name}. {suggest(instance, entries, 'servers')}")
    whole = machine.state.with_secrets(good)
    if whole is None:
        raise GpufleetError(f"the files of {instance} are gone from {machine.state.root}. Deploy it again.")
    orders = Orders(owner=good.owner, instances=(replace(whole.spec, devices=devices),))
    return Converge(machine, orders).run(entries)
