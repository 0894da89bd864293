"""A server as results, listings and diffs show it. No secret gets in."""

from __future__ import annotations

from typing import Any

from .._model.facts import Holder
from .._model.quantities import format_size
from .._model.requests import SLICED
from .._model.revision import Stamp
from .._model.schema import plain
from .._model.server import WITHOUT_RESTART
from .ledger import Entry
from .survey import Survey


def _bindings(stamp: Stamp) -> list[str]:
    return [
        f"{it.id} ({it.sharing}, {format_size(it.memory_mib or 0)})" if it.sharing in SLICED else it.id
        for it in stamp.devices
    ]


def _declared_status(stamp: Stamp) -> str:
    return "running" if stamp.spec.state == "started" else "stopped"


def describe(survey: Survey, owner: str, name: str, entry: Entry, *, foreseen: bool = False) -> dict[str, Any]:
    """`foreseen` is for check mode: the entry is what a real run would write."""
    stamp, holder = entry.stamp, survey.holder(entry)
    known = {"name": name, "owner": owner, "node": survey.machine.name}
    if stamp is None or holder is None:
        return {**known, "status": "absent", "devices": [], "cards": [], "drift": [], "url": None, "backend": None}
    seen = survey.seen.get(stamp.generation)
    return {
        **known,
        "sku": stamp.spec.sku,
        "engine": stamp.spec.engine,
        "version": stamp.version,
        "runtime": stamp.runtime,
        "status": _declared_status(stamp) if foreseen else holder.status,
        "drift": [] if foreseen else list(holder.drift),
        "pid": seen.pid if seen else None,
        "url": stamp.url,
        "address": stamp.address,
        "port": stamp.port,
        "network": stamp.spec.network,
        "devices": plain(stamp.devices, full=True),
        "cards": _bindings(stamp),
        "backend": stamp.backend,
        "models": [model.name for model in stamp.spec.models],
        "models_dir": str(survey.machine.state.store(stamp.spec)),
        "volumes": [volume.folder for volume in stamp.spec.volumes],
        "cpus": stamp.spec.cpus,
        "memory_mib": stamp.spec.memory,
        "protect": stamp.spec.protect,
        "spec_hash": stamp.spec_hash,
        "token": stamp.token,
    }


def comparable(stamp: Stamp | None, holder: Holder | None) -> dict[str, Any] | None:
    """One side of a diff: as the holder has it now, or else as the stamp intends."""
    if stamp is None:
        return None
    shown = {
        "status": holder.status if holder else _declared_status(stamp),
        "drift": list(holder.drift) if holder else None,
        "runtime": stamp.runtime,
        "cards": _bindings(stamp),
        "url": stamp.url,
        "protect": stamp.spec.protect,
        "spec_hash": stamp.spec_hash,  # all that shows of a changed secret
    }
    spec = {name: value for name, value in plain(stamp.spec).items() if name not in WITHOUT_RESTART}
    return {**{name: value for name, value in shown.items() if value}, **spec}
