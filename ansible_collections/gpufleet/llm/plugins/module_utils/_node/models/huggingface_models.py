"""Getting the one model of a vLLM or SGLang server onto the node."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..._engines.copies import source_id
from ..._engines.huggingface.engine import HuggingFaceEngine, Weights, weights_of
from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.revision import Revision
from ..._model.server import Server, Sku
from ..._model.stored import Stored
from .. import progress
from ..host.files import remove_tree
from .base import Deletable, EngineClient, Fetcher, about
from .copies import ModelCopies, writing
from .huggingface_cache import MARK, CachedRepository, is_whole, pick_files
from .sources import PathSource, files_under


class FolderSource(PathSource):
    def files(self) -> dict[str, Path]:
        if self.path.is_file():
            raise GpufleetError(f"{self.path} is a file. Give the folder that holds config.json and the weights.")
        if not self.path.is_dir():
            raise self.absence()
        picked = pick_files(files_under(self.path), str(self.path))
        if not is_whole(self.path):
            raise GpufleetError(f"{self.path} lacks some of its weights. Copy them all.")
        return {name: self.path / name for name in picked}


class HuggingFaceModels(EngineClient):
    def _copies(self, store: Path) -> ModelCopies:
        return ModelCopies(self, store, is_whole)

    def _is_there(self, server: Server, model: Model) -> bool:
        store, weights = self.state.store(server), weights_of(server, model)
        if weights.repository:
            return CachedRepository(store, weights.repository).has(weights.revision)
        if weights.folder:
            return is_whole(store / weights.folder)
        return self._copies(store).current(source_id(model), FolderSource(self.state, model)) is not None

    def lacking(self, server: Server) -> list[Model]:
        return [model for model in server.models if not self._is_there(server, model)]

    def missing(self, revision: Revision) -> list[Model]:
        model, copies = revision.spec.models[0], self._copies(self.state.store(revision.spec))
        if weights_of(revision.spec, model) != Weights():
            return self.lacking(revision.spec)
        return [] if is_whole(copies.served_by(revision, model)) else [model]

    def outdated(self, revision: Revision) -> list[str]:
        model, copies = revision.spec.models[0], self._copies(self.state.store(revision.spec))
        if self.missing(revision):
            return [f"model {model.name} is missing"]
        if weights_of(revision.spec, model) != Weights():
            return []
        has_changed = copies.has_changed(revision, model, source_id(model), FolderSource(self.state, model))
        return [f"model {model.name} has changed"] if has_changed else []

    def check(self, server: Server) -> None:
        store, model = self.state.store(server), server.models[0]
        weights = weights_of(server, model)
        with about(model):
            if (model.copy and self.read_only) or self._is_there(server, model):
                return
            if weights.folder:
                raise GpufleetError(f"{model.source} is no folder with config.json and all the weights.")
            if weights.repository is None:
                self._copies(store).check(FolderSource(self.state, model))
            elif CachedRepository(store / "hub", weights.repository).has(weights.revision):
                raise GpufleetError(f"it is one folder further down. Set models_dir to {store / 'hub'}.")

    def download_size(self, sku: Sku, model: Model) -> int:
        from .remote_headers import size_on_hub  # most runs download nothing

        return size_on_hub(model.source or f"hf://{model.name}", sku.whole_env, pick_files)

    def fetch(self, revision: Revision, fetcher: Fetcher) -> None:
        server, model = revision.spec, revision.spec.models[0]
        store, weights = self.state.store(server), weights_of(server, model)
        if weights.folder or (weights.repository and self._is_there(server, model)):
            return  # nothing is written, so the store may be read-only
        with about(model), writing(store):
            progress.begin(f"{'downloading' if weights.repository else 'importing'} {model.name}")
            if weights.repository is None:
                copies, key, source = self._copies(store), source_id(model), FolderSource(self.state, model)
                copies.serve(revision, model, copies.current(key, source) or copies.add(key, source))
            elif not self._is_there(server, model):
                CachedRepository(store, weights.repository).fetch(weights.revision, server.whole_env)

    def forget(self, revision: Revision) -> None:
        self._copies(self.state.store(revision.spec)).release(revision)

    def stored(self) -> Iterator[Deletable]:
        store = self.state.root / "models" / HuggingFaceEngine.store_folder

        def under_lock(act: Callable[[Any], None], what: object) -> None:
            with writing(store):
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
        yield from self._copies(store).stored("copy")

    def copy_of(self, server: Server, model: Model) -> Path | None:
        return self._copies(self.state.store(server)).last(source_id(model)) if model.is_local else None
