"""Proving that a vLLM or SGLang server works, through its OpenAI-compatible routes."""

from __future__ import annotations

import time
from typing import Any

from ..._engines.sglang import engine as sglang
from ..._engines.vllm import engine as vllm
from ..._model.errors import GpufleetError
from ..._model.revision import Revision
from ..host.http_client import Client, RefusedError
from .base import LogReader, Verdict
from .huggingface_models import HuggingFaceModels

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


class OpenAiClient(HuggingFaceModels):
    def client(self, revision: Revision) -> Client:
        key = revision.spec.api_key or (self.state.with_secrets(revision) or revision).spec.api_key
        return Client(revision.url, {"Authorization": f"Bearer {key}"} if key else {})

    def answers(self, revision: Revision, timeout: float) -> bool:
        try:
            Client(revision.url).call("/health", timeout=timeout)
        except GpufleetError:
            return False
        return True

    def verify(self, revision: Revision, log: LogReader, deadline: float) -> Verdict:
        client, name = self.client(revision), revision.spec.models[0].name
        served = [model.get("id") for model in (client.call("/v1/models") or {}).get("data") or ()]
        if name not in served:
            raise GpufleetError(f"the server lists {', '.join(map(str, served)) or 'no model'}, and not {name}.")
        if revision.spec.api_key and not _refuses(Client(revision.url), "/v1/models"):
            raise GpufleetError("api_key: the server answers without the key. Choose a later version.")
        if revision.spec.warm_models:
            _compute(client, name, deadline)
        return self.report(revision, log)


class VllmClient(OpenAiClient):
    def report(self, revision: Revision, log: LogReader) -> Verdict:
        version = (self.client(revision).call("/version") or {}).get("version")
        backend = vllm.backend_of(revision.spec, version or "", log())
        return Verdict(backend, version, _EXPLANATIONS.get(backend, ""))


class SglangClient(OpenAiClient):
    def _info(self, revision: Revision) -> Any:
        try:
            return self.client(revision).call("/server_info")
        except RefusedError:
            return self.client(revision).call("/get_server_info")  # its name in earlier releases

    def report(self, revision: Revision, log: LogReader) -> Verdict:
        info = self._info(revision) or {}
        backend = sglang.backend_of(info)
        return Verdict(backend, info.get("version"), _EXPLANATIONS.get(backend, ""))
