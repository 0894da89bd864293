"""A server that is asked for, and the faults that its spec can have."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .._engines.registry import ENGINES, engine_for
from .._model.cards import Binding, Gpu
from .._model.errors import GpufleetError, SpecError
from .._model.facts import Node
from .._model.instance import Instance
from .._model.quantities import format_size
from .._model.requests import Model, PortRange
from .._model.schema import Faults, child, evolve, keys_of
from .._model.server import DEFAULT_PORTS, Server, Settings, Sku
from .._render.container import image_of
from .filters import Bound, Platform, draft, refusal
from .fit_errors import FitError
from .slots import Slot

if TYPE_CHECKING:
    from decimal import Decimal


class NodeSelector(NamedTuple):
    """The nodes that a server may go to."""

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
    shunned: frozenset[str | None] = frozenset()  # vendors
    fallbacks: tuple[PlacementRequest, ...] = ()  # the same server on more or other cards, to try in turn
    as_running: tuple[PlacementRequest, ...] = ()  # with the estimated sizes that it runs with
    notes: tuple[str, ...] = ()  # warnings about its estimate

    @property
    def name(self) -> str:
        return self.server.name

    @property
    def variants(self) -> tuple[PlacementRequest, ...]:
        return self, *self.fallbacks

    @property
    def card_count(self) -> int:
        return sum(device.count for device in self.server.device_requests)

    @property
    def ports(self) -> PortRange:
        """Where a new port comes from."""
        port = self.planned_port
        return PortRange(port, port) if port else self.server.port or DEFAULT_PORTS

    def accepts(self, port: int | None) -> bool:
        """A server that asks for no port may keep any."""
        return port is not None and (port in self.ports or not (self.planned_port or self.server.port))

    @property
    def class_key(self) -> tuple[object, ...]:
        """Equal for requests that the same cards serve, on a node that takes both."""
        server = self.server
        build = engine_for(server).build_of(server), *server.image.items()
        return server.device_requests, self.selector, self.least_mib, self.shunned, build

    def refusal(self, platform: Platform, bound: Bound) -> FitError | None:
        """Why a new generation could not start with these cards among its own."""
        if self.shunned and platform.runtime is None and any(card.maker in self.shunned for __, card in bound):
            platform = platform._replace(runtime="docker")
        return refusal(draft(self.server, platform.runtime, bound), platform)

    def too_small(self, slot: Slot) -> str | None:
        if self.least_mib <= (slot.memory_mib or 0):
            return None
        size = format_size(slot.memory_mib) if slot.memory_mib else "memory of unknown size"
        return f"the models need {format_size(self.least_mib)} of it, and it has {size}"

    def unfit(self, slot: Slot) -> str | None:
        """Why a slot is of no use to it, whatever its requests say."""
        return self.too_small(slot) or engine_for(self.server).cannot_use(self.server, slot.card)

    def named(self, name: str) -> PlacementRequest:
        fallbacks = tuple(it.named(name) for it in self.fallbacks)
        return evolve(self, server=evolve(self.server, name=name), fallbacks=fallbacks)


def vendors_of_unknown_runtimes(nodes: Iterable[Node]) -> dict[str, Gpu]:
    """A card of each vendor that the nodes have whose facts do not say what would run a server."""
    return {gpu.maker: gpu for node in nodes if node.runtimes is None for gpu in node.gpus if gpu.maker}


def wary(request: PlacementRequest, vendors: Mapping[str, Gpu]) -> PlacementRequest:
    """The runtime may well be Docker, so the cards that the server has no image for come last."""
    shunned = set()
    for vendor, card in vendors.items() if request.server.devices and len(vendors) > 1 else ():
        try:
            image_of(draft(request.server, "docker", [(Binding(card.id), card)]))
        except GpufleetError:
            shunned.add(vendor)
    if not shunned:
        return request
    variants = [evolve(it, fallbacks=()) for it in request.variants]
    first, *others = (evolve(it, server=evolve(it.server), shunned=frozenset(shunned)) for it in variants)
    return evolve(first, fallbacks=(*others, *variants))


def engine_faults(server: Server) -> Iterable[tuple[str, str]]:
    try:
        return engine_for(server).faults(server)
    except SpecError as error:
        return error.faults


def server_faults(server: Server) -> Iterator[tuple[str, str]]:
    yield from server.rules()
    yield from engine_faults(server)


def _difference(model: Model, theirs: Model) -> str:
    if model.source == theirs.source or (theirs.base and not theirs.source):
        return "has another base, system, template or parameters"
    return f"comes from {theirs.source or 'its registry'}"


def source_conflicts(
    servers: Iterable[Server], are_apart: Callable[[Server, Server], bool] | None = None
) -> Iterator[tuple[Server, str]]:
    """Servers that share a store cannot hold two models under one name. Without `are_apart`, all are on one node."""
    way_out = ", or keep their instances apart with `node` or `selector`." if are_apart else "."
    places: dict[tuple[str, str | None, str], dict[object, list[tuple[Server, Model]]]] = {}
    for server in servers:
        for model in server.models if server.state != "absent" and server.engine in ENGINES else ():
            engine = engine_for(server)
            versions = places.setdefault((server.engine, server.models_dir, engine.stored_name(model)), {})
            own = versions.setdefault(engine.stored_version(model), [])
            own.append((server, model))
            for other, theirs in (it for users in versions.values() if users is not own for it in users):
                if not (are_apart and are_apart(server, other)):
                    what = f'"{model.name}" {_difference(model, theirs)} in {other.sku or other.name}'
                    yield server, f"{what}, and a node has one model of a name. Rename one of them{way_out}"
                    break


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
