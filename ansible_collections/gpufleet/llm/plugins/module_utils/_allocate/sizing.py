"""Filling in what requests leave to the memory estimate: a slice's size, `count: auto` and `nodes: auto`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .._engines.memory import sku_need_mib, splits_over
from .._engines.registry import engine_for
from .._model.cards import SLICED
from .._model.errors import SpecError
from .._model.facts import Node
from .._model.member import MOST_NODES
from .._model.quantities import format_size
from .._model.requests import AUTO, MOST_CARDS, DeviceRequest
from .._model.schema import evolve
from .._model.server import Server
from .._model.shape import ModelShape, shape_key
from .requests import PlacementRequest
from .slots import is_named, slots_of

Shapes = Mapping[str, ModelShape]


def _what_is_estimated(server: Server) -> tuple[str, str]:
    """A key, and what to give it instead."""
    for at, device in enumerate(server.device_requests):
        if device.count == AUTO:
            return f"devices[{at}].count", "a number"
        if device.is_estimated:
            return f"devices[{at}].memory", "a size, such as 12GiB"
    return "nodes", "a number"


def _shapes(server: Server, nodes: Sequence[Node]) -> Shapes:
    """Where nodes hold different models under one name, the largest counts."""
    shapes = {}
    for model in server.weighed_models:
        key = shape_key(model)
        found = [node.models[key] for node in nodes if key in node.models]
        if not found and model.is_adapter:
            continue
        if not found:
            why = next((node.unread_models[key] for node in nodes if key in node.unread_models), "no node has read it")
            path, way_out = _what_is_estimated(server)
            problem = f'cannot be estimated from "{model.name}": {why.rstrip(".")}. Give {way_out}.'
            raise SpecError([(path, problem)])
        shapes[key] = max(found, key=lambda shape: shape.weight_bytes)
    return shapes


def _doubts(server: Server, shapes: Shapes) -> tuple[str, ...]:
    unread = (it for it in server.weighed_models if shape_key(it) not in shapes)
    return (
        *engine_for(server).estimator().warnings(server),
        *(f"{it.name}: {warning}" for it in server.base_models for warning in shapes[shape_key(it)].warnings),
        *(f"{it.name}: The memory estimate leaves out this adapter, which could not be read." for it in unread),
    )


def _with(request: PlacementRequest, device_requests: Sequence[DeviceRequest], least_mib: int = 0) -> PlacementRequest:
    return evolve(request, server=evolve(request.server, devices=tuple(device_requests)), least_mib=least_mib)


def _need(server: Server, shapes: Shapes, cards: int, card_mib: int = 0) -> int:
    return sku_need_mib(server, shapes, cards, card_mib=card_mib) or 0


def _on_cards(request: PlacementRequest, shapes: Shapes, count: int, sizes: Sequence[int]) -> PlacementRequest | None:
    """The request on so many cards; None if that many do not hold its models."""
    server, device = request.server, replace(request.server.device_requests[0], count=count)
    if device.sharing in SLICED:
        need = _need(server, shapes, count)
        if device.memory is None:
            return _with(request, [replace(device, memory=need)]) if any(need <= size for size in sizes) else None
        given = (device.memory if isinstance(device.memory, int) else device.memory.of(size) for size in sizes)
        enough = [size for size, slice_mib in zip(sizes, given) if need <= slice_mib <= size]
    else:
        enough = [size for size in sizes if _need(server, shapes, count, size) <= size]
    return _with(request, [device], min(enough)) if enough else None


def _named_sizes(device: DeviceRequest, nodes: Sequence[Node]) -> list[list[int | None]]:
    return [[slot.memory_mib for slot in slots_of(node.gpus) if is_named(device, slot)] for node in nodes]


def _by_count(request: PlacementRequest, shapes: Shapes, nodes: Sequence[Node]) -> Iterator[PlacementRequest]:
    """On one card, then two, and so on: each count that brings in smaller cards than those before it."""
    device = request.server.device_requests[0]
    named = _named_sizes(device, nodes)
    sizes = sorted({size for here in named for size in here if size})
    for count in range(1, min(MOST_CARDS, max(map(len, named), default=0)) + 1):
        if sizes and splits_over(request.server, shapes, count):
            found = _on_cards(request, shapes, count, sizes)
            if found:
                yield found
            if found and found.least_mib:
                sizes = [size for size in sizes if size < found.least_mib]


def _by_nodes(request: PlacementRequest, shapes: Shapes, nodes: Sequence[Node]) -> Iterator[PlacementRequest]:
    """On one node, then two, and so on, as `_by_count`. If no number will do, on all, for the refusal to say why."""
    device = request.server.device_requests[0]
    sizes = every = sorted({size for here in _named_sizes(device, nodes) for size in here if size})
    for count in range(1, min(MOST_NODES, len(nodes)) + 1):
        server = evolve(request.server, nodes=count, interconnect=request.server.interconnect if count > 1 else None)
        fitting = sizes if splits_over(server, shapes, device.count) else []
        if found := _on_cards(evolve(request, server=server), shapes, device.count, fitting):
            yield found
            sizes = [size for size in sizes if size < found.least_mib]
    if sizes == every:
        most = evolve(request.server, nodes=max(2, min(MOST_NODES, len(nodes))))
        need = max(_need(most, shapes, device.count), max(every, default=0) + 1)
        yield evolve(request, server=most, least_mib=need)


def sized(request: PlacementRequest, nodes: Sequence[Node]) -> PlacementRequest:
    """The request with nothing left to estimate. Raises SpecError if a model cannot be read."""
    server = request.server
    shapes = _shapes(server, nodes)
    request = evolve(request, notes=_doubts(server, shapes))
    if server.nodes == AUTO:
        first, *others = _by_nodes(request, shapes, nodes)
        return evolve(first, fallbacks=tuple(others))
    if server.device_requests[0].count != AUTO:
        need = _need(server, shapes, sum(device.count for device in server.device_requests))
        return _with(request, [replace(it, memory=need) if it.is_estimated else it for it in server.device_requests])
    if variants := list(_by_count(request, shapes, nodes)):
        return evolve(variants[0], fallbacks=tuple(variants[1:]))
    # No number of cards will do. This is for the refusal to tell how large the models are.
    device, need = server.device_requests[0], _need(server, shapes, 1)
    memory = need if device.memory is None and device.sharing in SLICED else device.memory
    largest = max((gpu.memory_mib or 0 for node in nodes for gpu in node.gpus), default=0)
    fixed_slice = device.sharing in SLICED and device.memory is not None
    return _with(request, [replace(device, count=1, memory=memory)], max(need, largest + 1) if fixed_slice else need)


def as_running(
    request: PlacementRequest, held: Sequence[int | None], nodes: Sequence[Node]
) -> tuple[PlacementRequest, ...]:
    """The request as a server runs that holds so much of each of its cards, once for each size among those."""
    server, shapes, ways = request.server, _shapes(request.server, nodes), []
    if server.nodes == AUTO:  # its sizes are those of whole cards
        return ()
    devices = [replace(it, count=len(held)) if it.count == AUTO else it for it in server.device_requests]
    cards, is_whole = sum(it.count for it in devices), all(it.sharing not in SLICED for it in devices)
    for size in sorted(set(filter(None, held))):
        need = _need(server, shapes, cards, size if is_whole else 0)
        note = f"It keeps {format_size(size)} a card until it restarts, though the estimate is {format_size(need)}."
        kept = _with(request, [replace(it, memory=size) if it.is_estimated else it for it in devices])
        ways.append(evolve(kept, notes=(*_doubts(server, shapes), *([note] if need > size else []))))
    return tuple(ways)
