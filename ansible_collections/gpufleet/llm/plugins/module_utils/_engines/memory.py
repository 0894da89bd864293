"""How much GPU memory a SKU needs on each of its cards. The planner, the node and the filter all ask here."""

from __future__ import annotations

from collections.abc import Mapping

from .._model.server import Sku
from .._model.shape import ModelShape, shape_key
from .memory_use import Estimator
from .ollama.memory import OllamaEstimator
from .sglang.memory import SglangEstimator
from .vllm.memory import VllmEstimator

ESTIMATORS: Mapping[str, Estimator] = {
    it.engine.name: it for it in (OllamaEstimator(), VllmEstimator(), SglangEstimator())
}


def sku_need_mib(sku: Sku, shapes: Mapping[str, ModelShape], cards: int = 1, *, card_mib: int = 0) -> int | None:
    """None if a shape is missing."""
    if not sku.models or any(shape_key(model) not in shapes for model in sku.models):
        return None
    named = {model.name: shapes[shape_key(model)] for model in sku.models}
    return ESTIMATORS[sku.engine].estimate(sku, named, cards, card_mib).total_mib


def splits_over(sku: Sku, shapes: Mapping[str, ModelShape], cards: int) -> bool:
    """Whether the engine can spread the models over that many cards. A model of unknown shape does not object."""
    known = [shapes[name] for name in map(shape_key, sku.models) if name in shapes]
    return ESTIMATORS[sku.engine].cannot_split(sku, known, cards) is None
