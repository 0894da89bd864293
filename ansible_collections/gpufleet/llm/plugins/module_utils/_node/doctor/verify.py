"""The diagnosis after a repair."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import Any

from ..._doctor import loose
from ..._model.errors import GpufleetError
from ..host.http_client import Client, RefusedError
from ..models.ollama_client import compute
from .examine import Findings, examine
from .target import Target

_PAUSE_S = 0.5


def _models(reply: object) -> list[Mapping[str, Any]]:
    listed = map(loose.mapping, loose.items(loose.mapping(reply).get("models")))
    return [model for model in listed if model.get("name") and not model.get("remote_host")]


def _trial_model(before: Findings, api: Client) -> str | None:
    """The one that was loaded. A fault that showed only at a load needs one in any case: every restart hides it."""
    models = _models(before.evidence.get("ps"))
    if not models and before.diagnosis.gpus:
        models = sorted(_models(api.call("/api/tags")), key=lambda model: loose.number(model.get("size")) or 0)
    return str(models[0]["name"]) if models else None


def verify(target: Target, before: Findings, host: Mapping[str, Any], seconds: float) -> Findings:
    """Raises GpufleetError if the server does less than it did before."""
    deadline = time.monotonic() + seconds
    while True:
        if not target.refresh():
            raise GpufleetError("Ollama did not stay up.")
        after = examine(target, host)
        # A file that is appended to shows the earlier start until the new one has written.
        fresh = after.evidence["log"] != before.evidence["log"]
        if fresh and after.diagnosis.backend != "unknown" and (after.api or not before.api):
            break
        if time.monotonic() > deadline:
            raise GpufleetError(f"Ollama was not ready in {seconds:g} s (ready_timeout).")
        time.sleep(_PAUSE_S)
    if not (after.api and after.diagnosis.gpus):
        return after
    model = None
    with contextlib.suppress(RefusedError):  # it lists no models
        model = _trial_model(before, after.api)
    if model is None:
        return after
    try:
        compute(after.api, model, deadline)
    except GpufleetError as error:
        raise GpufleetError(f"Ollama found the GPU, but {model} does not run: {error}") from None
    return examine(target, host)
