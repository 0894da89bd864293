"""Stored records that this release cannot read, as a later one may write them. They keep what they claim."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._model.cards import Binding
from .._model.facts import Workload
from .._model.revision import host_port
from .._model.schema import Faults, Record, attempt, evolve, plain


@dataclass(frozen=True)
class UnreadableRecord:
    instance: str
    fault: str
    revisions: Mapping[str, Any]  # by generation, as JSON data; the one that serves comes first

    @property
    def owner(self) -> str:
        return self.instance.partition("/")[0]

    @property
    def name(self) -> str:
        return self.instance.partition("/")[2] or self.instance

    @property
    def why(self) -> str:
        return f"its record cannot be read ({self.fault.rstrip('.')})"

    @property
    def refusal(self) -> str:
        return f"{self.why}, so it is left as it is. Use the release of gpufleet that wrote it."

    def workload(self) -> Workload:
        """All that any of its generations may hold."""
        first, *others = [_claims(self.name, it) for it in self.revisions.values()] or [Workload(self.name)]
        return evolve(
            first,
            owner=self.owner,
            cpus=sum(it.cpus for it in (first, *others)),
            memory_mib=sum(it.memory_mib for it in (first, *others)),
            pending=tuple(binding for it in others for binding in it.devices),
            pending_port=next((it.port for it in others if it.port != first.port), None),
            twice=bool(others),
            status="unknown",
            drift=(self.why,),
        )

    def description(self, node: str) -> dict[str, Any]:
        """As a listing shows a server."""
        workload = self.workload()
        return {
            **plain(workload, full=True),
            **dict.fromkeys(("version", "pid", "network", "models_dir", "token")),
            "node": node,
            "url": workload.address and workload.port and f"http://{host_port(workload.address, workload.port)}",
            "cards": [binding.id for binding in workload.devices],
            "volumes": [],
            "healthy": False,
        }


def part(data: Any, *path: str) -> Any:
    """None where the data has another shape."""
    for name in path:
        data = data.get(name) if isinstance(data, Mapping) else None
    return data


def _items(data: Any) -> list[Any]:
    return data if isinstance(data, list) else [data]


def _binding(data: Any) -> Binding | None:
    """A card that is held in a way that is not understood is held whole."""
    faults: Faults = []
    binding: Binding | None = attempt(Record(Binding, lenient=True, shorthand="id"), data, "", faults)
    return Binding(binding.id) if binding and (faults or not binding.memory_mib) else binding


def _claims(name: str, revision: Any) -> Workload:
    """Each key that cannot be read is left out, and costs no other."""
    data = {
        **{it: part(revision, it) for it in ("port", "address", "runtime", "spec_hash", "verified_at")},
        **{it: part(revision, "spec", it) for it in ("sku", "cpus", "watts", "resources", "protect")},
        "name": name,
        "engine": part(revision, "spec", "engine") or "ollama",
        "pool": part(revision, "spec", "pool") or "",
        "memory_mib": part(revision, "spec", "memory"),
        "models": [part(it, "name") or it for it in _items(part(revision, "spec", "models"))],
    }
    devices, cards = (tuple(filter(None, map(_binding, _items(part(revision, it))))) for it in ("devices", "cards"))
    workload: Workload = attempt(Record(Workload), data, "", [])
    return evolve(workload, devices=devices or cards)
