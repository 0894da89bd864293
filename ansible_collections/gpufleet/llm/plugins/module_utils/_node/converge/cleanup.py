"""Deleting data, which happens only on `purge` or `clean`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..._model.orders import Orders
from ..._model.server import Server
from ..host.files import remove_tree
from ..ledger import Entry
from ..machine import Machine


def clean_up(
    machine: Machine,
    orders: Orders,
    absent: Sequence[Server],
    before: Mapping[str, Entry],
    after: Mapping[str, Entry],
    *,
    clean: bool,
) -> list[str]:
    """Returns what was deleted, or in check mode would be."""
    revisions = [revision for it in after.values() for revision in it.generations]
    keep = [revision.spec for revision in revisions]
    deleted = []
    copies: set[Path] = set()
    for server in (server for server in absent if server.purge):
        instance = f"{orders.owner}/{server.name}"
        if machine.state.volumes(instance).exists():
            deleted.append(f"the volumes of {server.name}")
            if not machine.read_only:
                remove_tree(machine.state.volumes(instance))
        last = before.get(instance, Entry()).good
        spec = last.spec if last else server
        deleted += [f"model {name}" for name in machine.client(spec).delete_models(keep, only=spec)]
        copies.update(machine.state.root / model.upload_folder for model in spec.models)
    if clean:
        deleted += [f"model {name}" for client in machine.clients.values() for name in client.delete_models(keep)]
        copies.update(machine.state.root.glob("uploads/*"))
    copies -= {machine.state.root / model.upload_folder for spec in keep for model in spec.models}
    for folder in sorted(filter(Path.exists, copies)):
        deleted.append(f"the copy in {folder}")
        if not machine.read_only:
            remove_tree(folder)
    return list(dict.fromkeys(deleted))
