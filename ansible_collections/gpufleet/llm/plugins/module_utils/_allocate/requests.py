"""A server that is asked for, and the faults that its spec can have."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .._engines.registry import engine_for
from .._model.instance import Instance
from .._model.quantities import format_size
from .._model.schema import Faults, child, evolve, keys_of
from .._model.server import Server, Settings, Sku
from .slots import Slot

if TYPE_CHECKING:
    from decimal import Decimal


class NodeSelector(NamedTuple):
    """The nodes that a demand may go to."""

    node: str | None = None
    labels: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class PlacementRequest:
    """One server, and where it may go."""

    server: Server
    rules: Instance = Instance()
    selector: NodeSelector = NodeSelector()
    planned_cards: tuple[str, ...] = ()
    planned_port: int | None = None
    amounts: tuple[tuple[str, Decimal], ...] = ()  # what its pool counts
    least_mib: int = 0  # what its models need on each whole card
    fallbacks: tuple[PlacementRequest, ...] = ()  # the same server on more cards, to try in turn

    @property
    def name(self) -> str:
        return self.server.name

    @property
    def variants(self) -> tuple[PlacementRequest, ...]:
        return self, *self.fallbacks

    @property
    def class_key(self) -> tuple[object, ...]:
        """Equal for demands that the same cards serve."""
        server = self.server
        return server.device_requests, self.selector, self.least_mib, engine_for(server).build_of(server)

    def unfit(self, slot: Slot) -> str | None:
        """Why a slot is of no use to it, whatever its requests say."""
        if self.least_mib > (slot.memory_mib or 0):
            size = format_size(slot.memory_mib) if slot.memory_mib else "memory of unknown size"
            return f"the models need {format_size(self.least_mib)} of it, and it has {size}"
        return engine_for(self.server).cannot_use(self.server, slot.card)

    def named(self, name: str) -> PlacementRequest:
        fallbacks = tuple(it.named(name) for it in self.fallbacks)
        return evolve(self, server=evolve(self.server, name=name), fallbacks=fallbacks)


def server_faults(server: Server) -> Iterator[tuple[str, str]]:
    yield from server.rules()
    yield from engine_for(server).faults(server)


def source_conflicts(servers: Iterable[Server]) -> Iterator[tuple[Server, str]]:
    """Servers that share a store cannot hold two models under one name."""
    first: dict[tuple[str, str | None, str], tuple[Server, str | None]] = {}
    for server in servers:
        for model in server.models if server.state != "absent" else ():
            stored_as = engine_for(server).stored_name(model)
            other, source = first.setdefault((server.engine, server.models_dir, stored_as), (server, model.source))
            if source != model.source:
                where = f"from {source or 'its registry'} in {other.sku or other.name}"
                yield server, f'"{model.name}" comes {where}, and a node has one model of a name. Rename one of them.'


def is_instances_own(path: str, instance: Settings) -> bool:
    """Whether a server has the value at this path from its instance, rather than from its SKU."""
    top, __, variable = path.partition("[")[0].partition(".")
    if top in ("env", "secret_env"):
        return variable in getattr(instance, top)
    return top in keys_of(Settings) and (top not in keys_of(Sku) or bool(getattr(instance, top)))


def unechoed(faults: Faults, more: Iterable[tuple[str, str]]) -> Faults:
    """Both lists, without the later faults that only follow from a key which could not be read."""
    unread = {path for path, __ in faults}
    stems = {path.rpartition(".")[0] for path in unread} | {path.partition("[")[0] for path in unread}

    def follows(path: str) -> bool:
        parent, __, last = path.partition("[")[0].rpartition(".")
        needs = {"require_gpu": "devices", "warm": "models"}.get(last)
        return path in unread or bool(needs and (parent in stems or child(parent, needs) in stems))

    return faults + [(path, problem) for path, problem in more if not follows(path)]
