"""Memory under llama.cpp."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._model.server import Sku
from ..._model.shape import ModelShape
from .. import llama_server
from ..llama_server import cannot_share_layers, llama_server_use
from ..memory_use import CACHE_TYPES, Estimate, Estimator, ServingLoad, count_in
from .settings import BATCH, DEFAULT_CONTEXT, FLASH, KEY_CACHE, UNCOUNTED, VALUE_CACHE, setting


class LlamaCppEstimator(Estimator):
    def estimate(self, sku: Sku, shapes: Mapping[str, ModelShape], cards: int, card_mib: int) -> Estimate:
        types = (it if (it := setting(sku, flags)) in CACHE_TYPES else "f16" for flags in (KEY_CACHE, VALUE_CACHE))
        flash = (setting(sku, FLASH) or "").lower() not in ("off", "0", "false", "disabled")
        cache_type = max(map(str, types), key=CACHE_TYPES.__getitem__)
        load = ServingLoad(sku.context or DEFAULT_CONTEXT, sku.parallel or 1, cache_type, flash, cards)
        batch = count_in(setting(sku, BATCH)) or llama_server.BATCH
        return max(
            (llama_server_use(it, load, batch=batch).in_mib() for it in shapes.values()), key=lambda it: it.total_mib
        )

    def warnings(self, sku: Sku) -> list[str]:
        given = (it for it in sku.args if it.replace("_", "-") in UNCOUNTED)
        return [f"The memory estimate does not count {it}, so it is too low." for it in given]

    def cannot_split(self, sku: Sku, shapes: Sequence[ModelShape], cards: int) -> str | None:
        return cannot_share_layers("llama.cpp", shapes, cards)

    def with_cache(self, sku: Sku, cache_type: str | None, flash_attention: bool | None) -> Sku:
        cache = (KEY_CACHE[0], cache_type, VALUE_CACHE[0], cache_type) if cache_type else ()
        return replace(sku, args=(*cache, *((FLASH[0], "off") if flash_attention is False else ()), *sku.args))
