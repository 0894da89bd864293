"""The data that gpufleet keeps on the node, with the servers that use each piece."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from ..._allocate.retention import data_keys
from ..._model.schema import evolve
from ..._model.stored import Stored
from ..host.files import read_text, remove_tree
from ..ledger import Entry
from ..machine import Machine
from .base import Deletable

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


def inventory(machine: Machine, entries: Mapping[str, Entry]) -> dict[Stored, Callable[[], None]]:
    """Each with the way to delete it."""
    users: dict[str, set[str]] = defaultdict(set)
    for instance, entry in entries.items():
        for revision in entry.generations:
            spec = revision.spec  # whose models_dir may be a link to the default store
            spec = evolve(spec, models_dir=os.path.realpath(spec.models_dir)) if spec.models_dir else spec
            for key in (revision.generation, *data_keys(revision.owner, spec)):
                users[key].add(instance)
    unknown = machine.unreadable_records.keys()  # these may use anything
    return {
        replace(it, used_by=tuple(sorted({user for key in it.keys for user in users[key]} | unknown))): delete
        for it, delete in _everything(machine)
    }
