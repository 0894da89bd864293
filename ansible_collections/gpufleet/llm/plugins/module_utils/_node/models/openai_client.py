"""Proving that a vLLM or SGLang server works, through its OpenAI-compatible routes."""

from __future__ import annotations

import time
from typing import Any

from ..._engines.sglang import engine as sglang
from ..._engines.vllm import engine as vllm
from ..._model.errors import GpufleetError
from ..._model.revision import Stamp
from ..host.http_json import Client, RefusedError
from .base import LogReader, Verdict
from .huggingface_models import HubModels

_EXPLANATIONS = {
    "cpu": "It is a build for the CPU, or found no card: check image, executable and the card's driver.",
    "partial": "--cpu-offload-gb keeps some of the weights in the node's memory.",
}


def _refuses(client: Client, path: str) -> bool:
    try:
        client.call(path)
    except RefusedError:
        return True
    return False


def _compute(client: Client, name: str, deadline: float) -> None:
    """One token, or else one embedding."""
    try:
        client.call("/v1/completions", {"model": name, "prompt": "Hello", "max_tokens": 1}, deadline - time.monotonic())
    except RefusedError as error:
        try:
            client.call("/v1/embeddings", {"model": name, "input": "Hello"}, deadline - time.monotonic())
        except RefusedError:
            raise GpufleetError(
                f"model {name} gives neither a token nor an embedding: {error}. "
                "For a model that does something else, set warm: []."
            ) from None


class OpenAiDriver(HubModels):
    def client(self, stamp: Stamp) -> Client:
        key = stamp.spec.api_key or (self.state.with_secrets(stamp) or stamp).spec.api_key
        return Client(stamp.reach, stamp.port, {"Authorization": f"Bearer {key}"} if key else {})

    def answers(self, stamp: Stamp, timeout: float) -> bool:
        try:
            Client(stamp.reach, stamp.port).call("/health", timeout=timeout)
        except GpufleetError:
            return False
        return True

    def verify(self, stamp: Stamp, log: LogReader, deadline: float) -> Verdict:
        client, name = self.client(stamp), stamp.spec.models[0].name
        served = [model.get("id") for model in (client.call("/v1/models") or {}).get("data") or ()]
        if name not in served:
            raise GpufleetError(f"the server lists {', '.join(map(str, served)) or 'no model'}, and not {name}.")
        if stamp.spec.api_key and not _refuses(Client(stamp.reach, stamp.port), "/v1/models"):
            raise GpufleetError("api_key: the server answers without the key. Choose a later version.")
        if stamp.spec.warm_models:
            _compute(client, name, deadline)
        return self.report(stamp, log)


class VllmDriver(OpenAiDriver):
    def report(self, stamp: Stamp, log: LogReader) -> Verdict:
        version = (self.client(stamp).call("/version") or {}).get("version")
        backend = vllm.backend_of(stamp.spec, version or "", log())
        return Verdict(backend, version, _EXPLANATIONS.get(backend, ""))


class SglangDriver(OpenAiDriver):
    def _info(self, stamp: Stamp) -> Any:
        try:
            return self.client(stamp).call("/server_info")
        except RefusedError:
            return self.client(stamp).call("/get_server_info")  # its name in earlier releases

    def report(self, stamp: Stamp, log: LogReader) -> Verdict:
        info = self._info(stamp) or {}
        backend = sglang.backend_of(info)
        return Verdict(backend, info.get("version"), _EXPLANATIONS.get(backend, ""))
