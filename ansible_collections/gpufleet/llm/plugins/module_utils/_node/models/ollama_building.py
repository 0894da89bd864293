"""Having a temporary Ollama pull, import or build a model. Each result is a manifest that no name serves yet."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.revision import Revision
from .. import progress
from ..host.files import require_space
from ..host.http_client import Client
from .ollama_store import Store

SILENCE_S = 1800


def staged_name(revision: Revision) -> str:
    return f"gpufleet-staged/{revision.generation}"


def _by_digest(digests: Mapping[str, str]) -> dict[str, str]:
    return {file: f"sha256:{digest}" for file, digest in digests.items()}


class Builder:
    def __init__(self, store: Store, helper: Revision) -> None:
        self.store, self.client, self.name = store, Client(helper.url), staged_name(helper)

    def _arrived(self, name: str) -> str:
        manifest = self.store.manifests.last_written(name)
        if manifest is None:
            raise GpufleetError(
                f"Ollama has not stored it in {self.store.folder} in a layout that gpufleet knows. "
                "Choose an earlier version, or look for a later gpufleet."
            )
        return manifest

    def _create(self, request: Mapping[str, Any], digests: Mapping[str, str]) -> str:
        try:
            for __ in self.client.stream("/api/create", {"model": self.name, **request}, SILENCE_S):
                pass
            return self._arrived(self.name)
        finally:
            self.store.release({f"sha256-{digest}" for digest in digests.values()})
            self.store.drop(self.name)

    def imported(self, digests: Mapping[str, str]) -> str:
        """From files that are among the blobs."""
        return self._create({"files": _by_digest(digests)}, digests)

    def built(self, model: Model, foundation: str, adapter: Mapping[str, str]) -> str:
        """Ollama builds only on what has a name, so the foundation gets the one that the result then takes."""
        self.store.put(self.name, foundation)
        adapters = {"adapters": _by_digest(adapter)} if adapter else {}
        return self._create({"from": self.name, **model.settings, **adapters}, adapter)

    def pulled(self, model: Model) -> str:
        serving = self.store.manifest(model.name)
        layers: dict[str, tuple[int, int]] = {}
        try:
            for event in self.client.stream("/api/pull", {"model": model.name, "insecure": model.insecure}, SILENCE_S):
                if total := event.get("total"):
                    done = event.get("completed", 0)
                    if event.get("digest") not in layers:  # a layer's size is known only as its download starts
                        require_space(self.store.folder, total - done, "pulling it")
                    layers[event.get("digest")] = done, total
                    progress.advance(*map(sum, zip(*layers.values())))
        except GpufleetError as error:
            raise GpufleetError(
                f"the pull failed: {error}. Check the name and the node's network, or use `from`."
            ) from None
        else:
            return self._arrived(model.name)
        finally:
            if serving:  # a pull cannot be given another name, so put the old model back at once
                self.store.put(model.name, serving)
