"""Getting the model of a vLLM or SGLang server, and its adapters, onto the node."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from ..._engines.headers.values import json_mapping
from ..._engines.huggingface.adapters import ADAPTER_CONFIG, rank_of
from ..._engines.huggingface.engine import HuggingFaceEngine, copy_id, is_linked, weights_of
from ..._engines.registry import engine_for
from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.revision import Revision
from ..._model.server import Server, Sku
from ..._model.stored import Stored
from .. import progress
from ..host.files import remove_tree
from .base import Deletable, EngineClient, Fetcher, about
from .copies import ModelCopies, writing
from .huggingface_cache import ADAPTER, MARK, MODEL, CachedRepository, Contents
from .sources import PathSource, files_under


def _engine(sku: Sku) -> HuggingFaceEngine:
    return cast(HuggingFaceEngine, engine_for(sku))


def _kind(model: Model) -> Contents:
    return ADAPTER if model.base else MODEL


def _as_loaded(sku: Sku, model: Model) -> Contents:
    """Of a repository, the layout that the engine reads with these `args`."""
    if model.base:
        return ADAPTER
    return replace(MODEL, spare=_engine(sku).spare_layout(sku, model.source or model.name), takes_any_layout=False)


def _rank(adapter: Path) -> int:
    return rank_of(json_mapping((adapter / ADAPTER_CONFIG).read_bytes(), ADAPTER_CONFIG))


class FolderSource(PathSource):
    def files(self) -> dict[str, Path]:
        contents = _kind(self.model)
        if self.path.is_file():
            raise GpufleetError(f"{self.path} is a file. Give the folder that holds {_described(self.model)}.")
        if not self.path.is_dir():
            raise self.absence()
        picked = contents.pick(files_under(self.path), str(self.path))
        if not contents.is_whole(self.path):
            raise GpufleetError(f"{self.path} lacks some of its weights. Copy them all.")
        return {name: self.path / name for name in picked}


def _described(model: Model) -> str:
    return f"{ADAPTER_CONFIG if model.base else 'config.json'} and all the weights"


class HuggingFaceModels(EngineClient):
    def _copies(self, store: Path, contents: Contents = MODEL) -> ModelCopies:
        return ModelCopies(self, store, contents.is_whole)

    def _copies_of(self, server: Server, model: Model) -> ModelCopies:
        return self._copies(self.state.store(server), _kind(model))

    def _found(self, server: Server, model: Model, contents: Contents) -> Path | None:
        """Its folder in the store, if that is whole and up to date."""
        store, weights = self.state.store(server), weights_of(server, model)
        if weights.repository:
            cached = CachedRepository(store, weights.repository)
            return cached.snapshot(weights.revision) if cached.has(weights.revision, contents) else None
        if weights.folder:
            return store / weights.folder if contents.is_whole(store / weights.folder) else None
        return self._copies_of(server, model).current(copy_id(model), FolderSource(self.state, model))

    def lacking(self, server: Server) -> list[Model]:
        # A plan asks this, and `check`, without the SKU's args.
        return [model for model in server.models if self._found(server, model, _kind(model)) is None]

    def _is_served(self, revision: Revision, model: Model) -> bool:
        if is_linked(revision.spec, model):
            return _kind(model).is_whole(self._copies_of(revision.spec, model).served_by(revision, model))
        return self._found(revision.spec, model, _as_loaded(revision.spec, model)) is not None

    def missing(self, revision: Revision) -> list[Model]:
        return [model for model in revision.spec.models if not self._is_served(revision, model)]

    def outdated(self, revision: Revision) -> list[str]:
        server, missing, found = revision.spec, self.missing(revision), []
        for model in server.models:
            if model in missing:
                found.append(f"model {model.name} is missing")
            elif model.is_local and is_linked(server, model):
                source = FolderSource(self.state, model)
                if self._copies_of(server, model).has_changed(revision, model, copy_id(model), source):
                    found.append(f"model {model.name} has changed")
        return found

    def _check_source(self, server: Server, model: Model) -> Path | None:
        """Of a model that is not in the store. Gives the folder that it would be copied from."""
        store, weights = self.state.store(server), weights_of(server, model)
        if weights.folder:
            raise GpufleetError(f"{model.source} is no folder with {_described(model)}.")
        if weights.repository is None:
            source = FolderSource(self.state, model)
            self._copies_of(server, model).check(source)
            return source.path
        if CachedRepository(store / "hub", weights.repository).has(weights.revision, _kind(model)):
            raise GpufleetError(f"it is one folder further down. Set models_dir to {store / 'hub'}.")
        return None

    def check(self, server: Server) -> None:
        for model in (it for it in server.models if not (it.copy and self.read_only)):
            with about(model):
                folder = self._found(server, model, _kind(model)) or self._check_source(server, model)
                if folder and model.base:
                    _rank(folder)

    def download_size(self, sku: Sku, model: Model) -> int:
        from .remote_headers import size_on_hub  # most runs download nothing

        return size_on_hub(model.source or f"hf://{model.name}", sku.whole_env, _as_loaded(sku, model).to_download)

    def _bring(self, server: Server, model: Model) -> Path:
        weights = weights_of(server, model)
        progress.begin(f"{'downloading' if weights.repository else 'importing'} {model.name}")
        if weights.repository is None:
            return self._copies_of(server, model).add(copy_id(model), FolderSource(self.state, model))
        cached = CachedRepository(self.state.store(server), weights.repository)
        cached.fetch(weights.revision, server.whole_env, _as_loaded(server, model))
        return cached.snapshot(weights.revision)

    def _provide(self, revision: Revision, model: Model) -> Path:
        server, contents = revision.spec, _as_loaded(revision.spec, model)
        store, needs_link = self.state.store(server), is_linked(server, model)
        if folder := weights_of(server, model).folder:
            return store / folder
        if not needs_link and (there := self._found(server, model, contents)):
            return there  # nothing is written, so the store may be read-only
        with writing(store):
            found = self._found(server, model, contents) or self._bring(server, model)
            if needs_link:
                self._copies_of(server, model).serve(revision, model, found)
        return found

    def fetch(self, revision: Revision, fetcher: Fetcher) -> None:
        for model in revision.spec.models:
            with about(model):
                folder = self._provide(revision, model)
                if model.base:
                    _engine(revision.spec).check_rank(revision.spec, _rank(folder))

    def settle(self, revision: Revision) -> None:
        for model in (it for it in revision.spec.models if it.is_local and is_linked(revision.spec, it)):
            self._copies_of(revision.spec, model).settle(revision, model, copy_id(model))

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
        return self._copies_of(server, model).last(copy_id(model)) if model.is_local else None
