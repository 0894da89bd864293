"""Deleting data, which happens only on `purge` or `clean`, or as a plan has listed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..._allocate.retention import Retention, data_keys
from ..._model.orders import Orders
from ..._model.server import Server
from ..ledger import Entry
from ..machine import Machine
from ..models.inventory import inventory


def clean_up(
    machine: Machine, orders: Orders, purged: Sequence[Server], after: Mapping[str, Entry], *, failed: bool
) -> list[str]:
    """Returns what was deleted, or in check mode would be."""
    if not (purged or orders.clean or orders.deletes):
        return []
    stored = inventory(machine, after)
    rule = Retention(orders.clean and not failed, {key for it in purged for key in data_keys(orders.owner, it)})
    listed = (it for it in stored if it.id in orders.deletes and not it.used_by and not failed)
    deleted = dict.fromkeys((*rule.deleted(stored), *listed))
    for it in () if machine.read_only else deleted:
        stored[it]()
    return list(dict.fromkeys(map(str, deleted)))
