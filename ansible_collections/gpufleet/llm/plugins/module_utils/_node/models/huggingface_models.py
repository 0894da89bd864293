"""Getting the one model of a vLLM or SGLang server onto the node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..._engines.huggingface.engine import HuggingFaceEngine, Weights, weights_of
from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.revision import Revision
from ..._model.server import Server
from ..._model.stored import Stored
from .. import progress
from ..host.files import locked, make_folder, remove_tree
from .base import Deletable, EngineClient, Fetcher
from .huggingface_cache import MARK, CachedRepository, is_whole, pick_files
from .huggingface_copies import FolderCopies, FolderSource
from .ollama_models import about


def _writing(store: Path) -> AbstractContextManager[None]:
    return locked(make_folder(store / ".gpufleet") / "lock")


class HuggingFaceModels(EngineClient):
    def _copies(self, store: Path) -> FolderCopies:
        return FolderCopies(
            self.state, store, read_only=self.read_only, on_touched=partial(setattr, self, "untidy", True)
        )

    def _is_there(self, server: Server, model: Model) -> bool:
        store, weights = self.state.store(server), weights_of(server, model)
        if weights.repository:
            return CachedRepository(store, weights.repository).has(weights.revision)
        if weights.folder:
            return is_whole(store / weights.folder)
        return self._copies(store).current(model) is not None

    def lacking(self, server: Server) -> list[Model]:
        return [model for model in server.models if not self._is_there(server, model)]

    def missing(self, revision: Revision) -> list[Model]:
        model, copies = revision.spec.models[0], self._copies(self.state.store(revision.spec))
        if weights_of(revision.spec, model) != Weights():
            return self.lacking(revision.spec)
        return [] if is_whole(copies.served_by(revision)) else [model]

    def outdated(self, revision: Revision) -> list[str]:
        model, copies = revision.spec.models[0], self._copies(self.state.store(revision.spec))
        if self.missing(revision):
            return [f"model {model.name} is missing"]
        if weights_of(revision.spec, model) != Weights():
            return []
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

    def download_size(self, model: Model, env: Mapping[str, str]) -> int:
        from .remote_headers import size_on_hub  # most runs download nothing

        return size_on_hub(model.source or f"hf://{model.name}", env, pick_files)

    def fetch(self, revision: Revision, fetcher: Fetcher) -> None:
        server, model = revision.spec, revision.spec.models[0]
        store, weights = self.state.store(server), weights_of(server, model)
        if weights.folder or (weights.repository and self._is_there(server, model)):
            return  # nothing is written, so the store may be read-only
        with about(model), _writing(store):
            progress.begin(f"{'downloading' if weights.repository else 'importing'} {model.name}")
            if weights.repository is None:
                copies = self._copies(store)
                copies.serve(revision, copies.current(model) or copies.add(model))
            elif not self._is_there(server, model):
                CachedRepository(store, weights.repository).fetch(weights.revision, {**server.env, **server.secret_env})

    def forget(self, revision: Revision) -> None:
        self._copies(self.state.store(revision.spec)).release(revision)

    def stored(self) -> Iterator[Deletable]:
        store = self.state.root / "models" / HuggingFaceEngine.store_folder

        def under_lock(act: Callable[[Any], None], what: object) -> None:
            with _writing(store):
                act(what)

        for mark in sorted(store.glob(f"models--*/{MARK}")):
            name = mark.parent.name.removeprefix("models--").replace("--", "/", 1)
            repository = CachedRepository(store, name)
            model = Stored(mark.parent.name, "model", name, (name,))
            yield model, partial(under_lock, remove_tree, repository.folder)
            refs = [str(it.relative_to(mark.parent / "refs")) for it in mark.parent.glob("refs/**/*") if it.is_file()]
            for snapshot in sorted(mark.parent.glob("snapshots/*")):
                named = [f"{name}@{it}" for it in (snapshot.name, *refs) if repository.commit(it) == snapshot.name]
                version = Stored(snapshot.name, "model", f"other revisions of {name}", tuple(named))
                version = replace(version, id=f"{model.id} {snapshot.name}", part_of=model.id)
                yield version, partial(under_lock, repository.drop, [snapshot])
        for copy, (sources, generations) in self._copies(store).users().items():
            keys = (*sources, *generations)
            model = Stored(f"copy {copy.name}", "model", f"copy {copy.name[:12]}", keys, replaceable=True)
            yield model, partial(under_lock, partial(self._copies(store).delete, sources=sources), copy)
