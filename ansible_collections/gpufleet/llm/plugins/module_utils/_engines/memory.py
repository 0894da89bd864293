"""How much GPU memory a SKU needs on each of its cards. The planner, the node and the filter all ask here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from .._model.requests import Model
from .._model.server import Sku
from .._model.shape import ModelShape, shape_key
from .registry import engine_for


def _with_adapters(sku: Sku, base: Model, shapes: Mapping[str, ModelShape]) -> ModelShape:
    keys = {shape_key(it) for it in sku.models if it.is_adapter and it.base == base.name}
    shape, size = shapes[shape_key(base)], sum(shapes[it].weight_bytes for it in keys if it in shapes)
    return replace(shape, projector_bytes=shape.projector_bytes + size) if size else shape


def sku_need_mib(sku: Sku, shapes: Mapping[str, ModelShape], cards: int = 1, *, card_mib: int = 0) -> int | None:
    """None if a shape is missing."""
    if not sku.base_models or any(shape_key(model) not in shapes for model in sku.base_models):
        return None
    named = {model.name: _with_adapters(sku, model, shapes) for model in sku.base_models}
    return engine_for(sku).estimator().estimate(sku, named, cards, card_mib).total_mib


def splits_over(sku: Sku, shapes: Mapping[str, ModelShape], cards: int) -> bool:
    """Whether the engine can spread the models over that many cards. A model of unknown shape does not object."""
    known = [shapes[name] for name in map(shape_key, sku.base_models) if name in shapes]
    return engine_for(sku).estimator().cannot_split(sku, known, cards) is None
