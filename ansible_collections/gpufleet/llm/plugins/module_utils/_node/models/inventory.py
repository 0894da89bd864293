"""The data that gpufleet keeps on the node, with the servers that use each piece and the owners that keep it."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from functools import partial

from ..._allocate.retention import data_keys, model_keys, store_key
from ..._engines.registry import engine_for
from ..._model.revision import Revision
from ..._model.server import Server
from ..._model.stored import Stored
from ..host.files import read_text, remove_tree
from ..ledger import Entry
from ..machine import Machine
from .base import Deletable
from .keepers import PRESUMED, Keepers, keepers_lock, read_keepers, write_keepers

SIGNATURE = ".signature"  # in the folder of a copy


def _everything(machine: Machine) -> Iterator[Deletable]:
    root = machine.state.root
    for folder in sorted(root.glob("volumes/*/*")):
        server = f"{folder.parent.name}/{folder.name}"
        yield Stored(f"volumes/{server}", "volume", folder.name, (server,)), partial(remove_tree, folder)
    for client in machine.clients.values():
        yield from client.stored()
    for folder in sorted(root.glob("uploads/*")):
        key = f"uploads/{folder.name}"
        copy = Stored(key, "copy", str(folder), (key,), signature=read_text(folder / SIGNATURE))
        yield copy, partial(remove_tree, folder)


def keys_here(machine: Machine, owner: str, server: Server) -> set[str]:
    """Its data keys, the same by whatever path its store is reached."""
    return data_keys(owner, machine.state.with_real_store(server))


def _users(machine: Machine, revisions: Iterable[Revision]) -> dict[str, set[str]]:
    users: dict[str, set[str]] = defaultdict(set)
    for revision in revisions:
        for key in (revision.generation, *keys_here(machine, revision.owner, revision.spec)):
            users[key].add(revision.instance)
    return users


def keepers_of(machine: Machine) -> Keepers:
    """With no record, each model may be that of any owner who has been here."""
    keepers = read_keepers(machine.state)
    if keepers is not None:
        return keepers
    keys = {key for it, __ in _everything(machine) if it.kind != "volume" for key in it.keys}
    return {it.name + PRESUMED: set(keys) for it in machine.state.root.glob("servers/*")}


def keep(machine: Machine, keeper: str, keys: Set[str]) -> None:
    """Waits for a deletion that is under way, so that what is found afterwards stays."""
    with keepers_lock(machine.state) if keys else contextlib.nullcontext():
        if keys and not keys <= (read_keepers(machine.state) or {}).get(keeper, set()):
            keepers = keepers_of(machine)
            write_keepers(machine.state, {**keepers, keeper: {*keepers.get(keeper, ()), *keys}})


def keep_models(machine: Machine, keeper: str, servers: Iterable[Server]) -> None:
    real = map(machine.state.with_real_store, servers)
    keep(machine, keeper, {key for server in real for model in server.models for key in model_keys(server, model)})


def _other_names(machine: Machine, servers: Iterable[Server]) -> dict[str, set[str]]:
    """By data key, what a plan calls it for these servers. A plan cannot follow links."""
    names: dict[str, set[str]] = defaultdict(set)
    for server in (it for it in servers if it.models_dir):
        real = machine.state.with_real_store(server)
        for key in (key for model in real.models for key in engine_for(real).store_keys(real, model)):
            names[store_key(key, real.models_dir)].add(store_key(key, server.models_dir))
    return names


def inventory(
    machine: Machine, entries: Mapping[str, Entry], asked: Iterable[Server] = (), keepers: Keepers | None = None
) -> dict[Stored, Callable[[], None]]:
    """Each with the way to delete it. `keepers` stand in for the recorded ones."""
    everything = list(_everything(machine))
    if not everything:
        return {}
    good = _users(machine, (it.good for it in entries.values() if it.good))
    others = _users(machine, (it for entry in entries.values() for it in entry.generations if it is not entry.good))
    doubled = {instance for instance, entry in entries.items() if entry.retiring or entry.staging}
    names = _other_names(machine, asked)
    kept = keepers_of(machine) if keepers is None else keepers
    unknown = machine.unreadable_records.keys()  # these may use anything
    keys = {it.id: it.keys for it, __ in everything}

    def described(it: Stored) -> Stored:
        claimed = it.keys or keys.get(str(it.part_of), ())
        lasting, passing = ({user for key in it.keys for user in users[key]} for users in (good, others))
        return replace(
            it,
            keys=(*it.keys, *sorted({name for key in it.keys for name in names[key]})),
            used_by=tuple(sorted(lasting | passing | unknown)),
            in_passing=tuple(sorted(passing - lasting)),
            on_trial=tuple(sorted(lasting & doubled - passing)),
            kept_by=tuple(sorted({name.rstrip(PRESUMED) for name in kept if not kept[name].isdisjoint(claimed)})),
        )

    return {described(it): delete for it, delete in everything}
