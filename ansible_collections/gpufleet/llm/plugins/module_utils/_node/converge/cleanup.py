"""Deleting data, which happens only on `purge` or `clean`, or as a plan has listed."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ..._allocate.retention import Retention, data_keys, left_to
from ..._model.orders import Orders
from ..._model.server import Server, fetch_key
from ..._model.stored import Stored
from ..ledger import Entry
from ..machine import Machine
from ..models.inventory import inventory, keepers_of, keys_here
from ..models.keepers import PRESUMED, Keepers, idle_keeper, keepers_lock, read_keepers, write_keepers


def _unwanted(machine: Machine, orders: Orders, purged: Sequence[Server], stored: Collection[Stored]) -> list[Stored]:
    keys = {key for server in purged for key in keys_here(machine, orders.owner, server)}
    gone = (it for it in orders.instances if it.state == "absent")  # the others are users of their data
    wanted = {key for it in gone if it.wants_data for key in keys_here(machine, orders.owner, it)}
    rules = Retention(orders.owner, orders.clean, keys, wanted=wanted)
    listed = (it for it in stored if it.id in (*orders.deletes, *orders.leaves))
    unused = (it for it in listed if not any(user.startswith(f"{orders.owner}/") for user in it.used_by))
    return list(dict.fromkeys((*rules.unwanted(stored), *unused)))


def _let_go(machine: Machine, orders: Orders, purged: Sequence[Server], entries: Mapping[str, Entry]) -> list[str]:
    owner, said = orders.owner, []
    # A real run has noted what is idle by now.
    keepers = _with_idle(machine, orders) if machine.read_only and orders.token else keepers_of(machine)
    stored = inventory(machine, entries, keepers=keepers)
    unwanted = _unwanted(machine, orders, purged, stored)
    for it in unwanted:
        # What a plan has left to others stays, also if they have gone since.
        if (others := left_to(owner, it)) or it.id in orders.leaves:
            said.append(f"leave {it} to {', '.join(others) or 'a later run'}")
        else:
            said.append(f"delete {it}")
            if not machine.read_only:
                stored[it]()
    gone = {it.id for it in unwanted}
    staying = {key for it in stored if gone.isdisjoint((it.id, it.part_of)) for key in it.keys}
    released = {key for it in stored for key in it.keys} - staying
    left = {it: kept - released if it.rstrip(PRESUMED) == owner else kept for it, kept in keepers.items()}
    if orders.heir:
        left[orders.heir] = left.get(orders.heir, set()) | (keepers.get(owner, set()) & released)
    if left != keepers and not machine.read_only:
        write_keepers(machine.state, left)
    return list(dict.fromkeys(said))


def clean_up(machine: Machine, orders: Orders, purged: Sequence[Server], after: Mapping[str, Entry]) -> list[str]:
    """For orders that have wholly succeeded. Returns what was done, or in check mode would be."""
    if not (purged or orders.clean or orders.deletes or orders.leaves):
        return []
    if machine.read_only:
        return _let_go(machine, orders, purged, after)
    with keepers_lock(machine.state):
        return _let_go(machine, orders, purged, machine.entries())


def _idle_keys(machine: Machine, orders: Orders) -> set[str]:
    real = map(machine.state.with_real_store, orders.idle)
    return {key for it in real for key in (*data_keys(orders.owner, it), *(fetch_key(it, one) for one in it.models))}


def _with_idle(machine: Machine, orders: Orders) -> Keepers:
    keepers, keeper, presumed = keepers_of(machine), idle_keeper(orders), orders.owner + PRESUMED
    # What it kept stays its owner's, though that owner may never have fetched it.
    left = keepers.get(keeper, set()) - keepers.get(orders.owner, set())
    return {**keepers, presumed: keepers.get(presumed, set()) | left, keeper: _idle_keys(machine, orders)}


def note_idle(machine: Machine, orders: Orders) -> None:
    """A Pulumi Instance with no replicas keeps its data, against the purges of its own stack too."""
    if _idle_keys(machine, orders) != (read_keepers(machine.state) or {}).get(idle_keeper(orders), set()):
        with keepers_lock(machine.state):
            write_keepers(machine.state, _with_idle(machine, orders))
