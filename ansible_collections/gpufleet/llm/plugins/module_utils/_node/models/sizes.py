"""How large the downloads of models would be. Only listings are fetched."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..._model.errors import GpufleetError
from ..._model.orders import Measure
from ..._model.requests import Model
from ..._model.schema import read
from ..._model.server import Sku, fetch_key
from ..machine import Machine

_AT_ONCE = 8


def download_sizes(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    wanted = {fetch_key(sku, model): (sku, model) for sku in read(Measure, args).skus for model in sku.models}

    def size_if_known(sku: Sku, model: Model) -> int:
        with contextlib.suppress(GpufleetError, OSError):  # the download itself says what is wrong
            return machine.client(sku).download_size(sku, model)
        return 0

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        sizes = pool.map(lambda pair: size_if_known(*pair), wanted.values())
    return {"sizes": {name: size for name, size in zip(wanted, sizes) if size}}
