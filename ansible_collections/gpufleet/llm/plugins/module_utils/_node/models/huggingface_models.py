"""Getting the one model of a vLLM or SGLang server onto the node."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from ..._engines.huggingface.engine import HuggingFaceEngine, Weights, weights_of
from ..._engines.registry import engine_for
from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.revision import Revision
from ..._model.server import Server
from ..host.files import locked, make_folder, remove_tree
from .base import EngineClient, Fetcher
from .huggingface_cache import MARK, CachedRepository, is_whole
from .huggingface_copies import Copies, FolderSource
from .ollama_models import about


def _writing(store: Path) -> AbstractContextManager[None]:
    return locked(make_folder(store / ".gpufleet") / "lock")


class HuggingFaceModels(EngineClient):
    def _copies(self, store: Path) -> Copies:
        return Copies(self.state, store, read_only=self.read_only)

    def _is_there(self, server: Server, model: Model) -> bool:
        store, weights = self.state.store(server), weights_of(server, model)
        if weights.repository:
            return CachedRepository(store, weights.repository).has(weights.revision)
        if weights.folder:
            return is_whole(store / weights.folder)
        return self._copies(store).current(model) is not None

    def lacking(self, server: Server) -> list[str]:
        return [f"model {model.name} is missing" for model in server.models if not self._is_there(server, model)]

    def outdated(self, revision: Revision) -> list[str]:
        model, copies = revision.spec.models[0], self._copies(self.state.store(revision.spec))
        if weights_of(revision.spec, model) != Weights():
            return self.lacking(revision.spec)
        if not is_whole(copies.served_by(revision)):
            return [f"model {model.name} is missing"]
        source = FolderSource(self.state, model).path
        if not source.exists():
            self.warnings.append(f"model {model.name}: {source} is gone; the copy in the store is used.")
            return []
        try:
            current = copies.current(model)
        except GpufleetError:
            current = None
        return (
            [] if current and current.resolve() == copies.served_by(revision) else [f"model {model.name} has changed"]
        )

    def check(self, server: Server) -> None:
        store, model = self.state.store(server), server.models[0]
        weights = weights_of(server, model)
        with about(model):
            if (model.copy and self.read_only) or self._is_there(server, model):
                return
            if weights.folder:
                raise GpufleetError(f"{model.source} is no folder with config.json and all the weights.")
            if weights.repository is None:
                self._copies(store).check(model)
            elif CachedRepository(store / "hub", weights.repository).has(weights.revision):
                raise GpufleetError(f"it is one folder further down. Set models_dir to {store / 'hub'}.")

    def fetch(self, revision: Revision, fetcher: Fetcher) -> None:
        server, model = revision.spec, revision.spec.models[0]
        store, weights = self.state.store(server), weights_of(server, model)
        if weights.folder or (weights.repository and self._is_there(server, model)):
            return  # nothing is written, so the store may be read-only
        with about(model), _writing(store):
            if weights.repository is None:
                copies = self._copies(store)
                copies.serve(revision, copies.current(model) or copies.add(model))
            elif not self._is_there(server, model):
                CachedRepository(store, weights.repository).fetch(weights.revision, {**server.env, **server.secret_env})

    def forget(self, revision: Revision) -> None:
        self._copies(self.state.store(revision.spec)).release(revision)

    def delete_models(self, keep: Sequence[Server], only: Server | None = None) -> list[str]:
        store = self.state.root / "models" / HuggingFaceEngine.store_folder
        if not store.is_dir():
            return []
        if self.read_only:
            return self._delete(store, keep, only)
        with _writing(store):
            return self._delete(store, keep, only)

    def _held(self, store: Path, servers: Sequence[Server]) -> dict[Model, Weights]:
        here = (it for it in servers if isinstance(engine_for(it), HuggingFaceEngine) and self.state.store(it) == store)
        return {model: weights_of(server, model) for server in here for model in server.models}

    def _delete(self, store: Path, keep: Sequence[Server], only: Server | None) -> list[str]:
        kept, asked = self._held(store, keep), self._held(store, [only]) if only else None
        deleted, doomed = [], []
        for mark in sorted(store.glob(f"models--*/{MARK}")):
            name = mark.parent.name.removeprefix("models--").replace("--", "/", 1)
            repository = CachedRepository(store, name)
            revisions = [it.revision for it in kept.values() if it.repository == name]
            if not revisions and (asked is None or name in [it.repository for it in asked.values()]):
                deleted.append(name)
                doomed.append(repository.folder)
            elif asked is None and (snapshots := repository.spare_snapshots(revisions)):
                deleted.append(f"other revisions of {name}")
                if not self.read_only:
                    repository.drop(snapshots)
        copies = self._copies(store)
        names = {copies.last(model): model.name for model in asked or ()}
        for copy in copies.spare(kept):
            if asked is None or copy in names:
                deleted.append(names.get(copy) or f"copy {copy.name[:12]}")
                doomed.append(copy)
        for folder in () if self.read_only else doomed:
            remove_tree(folder)
        return deleted
