"""Proving that a server works, through its OpenAI-compatible routes."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Mapping
from typing import Any

from ..._engines.base import Verdict
from ..._engines.registry import engine_for
from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from ..._model.revision import Revision
from ..host.http_client import Client, NoAnswerError, RefusedError
from .base import EngineClient, LogReader

_TRIALS: Mapping[str, Mapping[str, Any]] = {
    "/v1/completions": {"prompt": "Hello", "max_tokens": 1},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1},
    "/v1/embeddings": {"input": "Hello"},
}


def _refusal(client: Client, name: str, deadline: float) -> RefusedError | None:
    """None if the model gives one token, or else one embedding."""
    refusals = []
    for route, request in _TRIALS.items():
        try:
            client.call(route, {"model": name, **request}, deadline - time.monotonic())
        except RefusedError as error:
            refusals.append(error)
        except NoAnswerError:
            if not refusals:
                raise
            break  # the first try has ended the server
        else:
            return None
    return next((it for it in refusals if it.status != 404), refusals[0])


def _is_open(revision: Revision, name: str, deadline: float) -> bool:
    """Whether it serves a client that has no key."""
    client, route = Client(revision.url), engine_for(revision.spec).guarded_route
    if route is None:
        return _refusal(client, name, deadline) is None
    with contextlib.suppress(RefusedError):
        client.call(route)
        return True
    return False


class OpenAiClient(EngineClient):
    def client(self, revision: Revision) -> Client:
        key = revision.spec.api_key or (self.state.with_secrets(revision) or revision).spec.api_key
        return Client(revision.url, {"Authorization": f"Bearer {key}"} if key else {})

    def answers(self, revision: Revision, timeout: float) -> bool:
        try:
            with self.client(revision).open(revision.spec.health or "/health", timeout=timeout):
                return True
        except GpufleetError:
            return False

    def compute(self, revision: Revision, deadline: float) -> None:
        """With each warm model, or with the adapter that is served in its place."""
        engine, warm = engine_for(revision.spec), revision.spec.warm_models
        names = (engine.name_in_requests(it) for it in revision.spec.models if it.name in warm or it.base in warm)
        for name in (it for it in names if it in engine.served_models(revision.spec)):
            if error := _refusal(self.client(revision), name, deadline):
                raise GpufleetError(
                    f"model {name} gives neither a token nor an embedding: {error}. "
                    "For a model that does something else, set warm: []."
                )

    def _tokens(self, revision: Revision) -> float:
        with contextlib.suppress(GpufleetError), self.client(revision).open("/metrics", timeout=5) as response:
            text = response.read(8 * MIB).decode(errors="replace")
            return sum(map(float, re.findall(r"(?m)^[\w:]+_tokens_total\b.* ([0-9.e+]+)$", text)))
        return 0

    def works(self, revision: Revision, timeout: float) -> bool:
        before = self._tokens(revision)
        try:
            self.compute(revision, time.monotonic() + timeout)
        except GpufleetError:
            return self._tokens(revision) > before  # then the request only waited its turn
        return True

    def verify(self, revision: Revision, log: LogReader, deadline: float) -> Verdict:
        engine = engine_for(revision.spec)
        names = engine.served_models(revision.spec)
        if engine.lists_models:
            listed = [model.get("id") for model in (self.client(revision).call("/v1/models") or {}).get("data") or ()]
            own = {engine.name_in_requests(it): it.name for it in revision.spec.models}
            for name in (it for it in names if own.get(it, it) not in listed):
                raise GpufleetError(f"the server lists {', '.join(map(str, listed)) or 'no model'}, and not {name}.")
        if revision.spec.api_key and _is_open(revision, names[0], deadline):
            raise GpufleetError(f"api_key: the server answers without the key. {engine.without_key}")
        self.compute(revision, deadline)
        return self.report(revision, log)

    def _info(self, revision: Revision) -> Mapping[str, Any]:
        routes = engine_for(revision.spec).info_routes
        for route in routes[:-1]:
            with contextlib.suppress(RefusedError):
                return self.client(revision).call(route) or {}
        return (self.client(revision).call(routes[-1]) or {}) if routes else {}

    def report(self, revision: Revision, log: LogReader) -> Verdict:
        return engine_for(revision.spec).judge(revision, self._info(revision), log)
