"""Keeping Ollama's store in line with the declared models."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

from ..._engines.ollama.engine import Ollama
from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.revision import Revision
from ..._model.server import Server, Settings, Sku, combine
from ..._model.stored import Stored
from .. import progress
from ..host.files import make_folder
from .base import Deletable, EngineClient, Fetcher, about
from .ollama_building import Builder, staged_name
from .ollama_sources import LocalSource, add_huggingface_blobs, picked_on_hub
from .ollama_store import Fetched, ModelRecord, Store
from .sources import content_of


def _clash(store: Store, model: Model) -> GpufleetError:
    way_out = "drop `from` to serve that one" if model.source else "build on it under another name with `base`"
    return GpufleetError(
        f"{store.folder} has another model of this name, which gpufleet did not put there. "
        f"Rename one of them, {way_out}, or delete it with `ollama rm {model.name}`."
    )


class OllamaModels(EngineClient):
    @cached_property
    def _contents(self) -> dict[tuple[Path, str], str]:
        """By path and signature. A changed base is asked about for each model that builds on it."""
        return {}

    def store(self, server: Server) -> Store:
        return Store(self.state, server)

    def _came_from(self, store: Store, fetched: Fetched, model: Model) -> bool:
        """Whether this is what the model's source would give today."""
        if fetched.source != model.source or not store.manifests.is_whole(fetched.manifest):
            return False
        if model.source is None or model.on_hub:
            return True
        source = LocalSource(self.state, model)
        if not source.path.exists():
            self.warnings.append(f"model {model.name}: {source.path} is gone; the copy in the store is used.")
            return True
        try:
            signature = source.signature()
            if signature == fetched.signature:
                return True
            if (source.path, signature) not in self._contents:
                self._contents[source.path, signature] = source.content()
            if self._contents[source.path, signature] != fetched.content:
                return False
        except GpufleetError:
            return False
        record = store.record(model.name)
        if record.current == fetched:  # touched only: spare the next run the hashing
            self.untidy = True
            if not self.read_only:
                store.save(replace(record, current=replace(fetched, signature=signature)))
        return True

    def _base_manifest(self, server: Server, model: Model) -> str | None:
        """The one that its base is to have, if that is on the node."""
        base = next((it for it in server.models if it.name == model.base), None)
        if base and self.is_current(server, base):
            return self.store(server).manifest(base.name)
        fetched = self._at_hand(server, base) if base else None
        return fetched.manifest if fetched else None

    def _is_as_declared(self, server: Server, fetched: Fetched | None, model: Model) -> bool:
        store = self.store(server)
        if fetched is None or fetched.recipe != model.recipe or not self._came_from(store, fetched, model):
            return False
        return not model.base or store.manifests.holds(self._base_manifest(server, model), fetched.built_on)

    def is_current(self, server: Server, model: Model) -> bool:
        store = self.store(server)
        served = store.served(model.name)
        if served is None:  # what the user has pulled will do for a plain registry name
            return model.source is None and model.recipe is None and store.manifest(model.name) is not None
        return self._is_as_declared(server, served, model)

    def is_staged(self, server: Server, model: Model) -> bool:
        return self._is_as_declared(server, self.store(server).record(model.name).staged, model)

    def _at_hand(self, server: Server, model: Model) -> Fetched | None:
        record = self.store(server).record(model.name)
        return next((it for it in (record.staged, record.current) if self._is_as_declared(server, it, model)), None)

    def _source_at_hand(self, store: Store, model: Model) -> Fetched | None:
        """Its bare weights, or with a base a version that has its adapter. So another recipe needs no download."""
        record = store.record(model.name)
        # Once the source is gone either would pass, and the staged one may have been rejected.
        versions = (it for it in (record.current, record.staged) if it and it.has_base == bool(model.base))
        candidates = (it if model.base else it.bare for it in versions)
        return next((it for it in candidates if self._came_from(store, it, model)), None)

    def lacking(self, server: Server) -> list[Model]:
        return [
            model
            for model in server.models
            # For a stopped server, a changed model stays staged until a start verifies it.
            if not self.is_current(server, model) and not (server.state == "stopped" and self.is_staged(server, model))
        ]

    def outdated(self, revision: Revision) -> list[str]:
        store = self.store(revision.spec)
        return [
            f"model {it.name} {'has changed' if store.manifest(it.name) else 'is missing'}"
            for it in self.lacking(revision.spec)
        ]

    def missing(self, revision: Revision) -> list[Model]:
        store = self.store(revision.spec)
        return [model for model in revision.spec.models if store.manifest(model.name) is None]

    def overwritten(self, server: Server) -> list[Model]:
        store = self.store(server)
        there = (it for it in server.models if store.manifest(it.name))
        had = ((it, store.record(it.name).current) for it in there)
        return [it for it, old in had if old and (old.source, old.recipe) != (it.source, it.recipe)]

    def check(self, server: Server) -> None:
        store = self.store(server)
        for model in (it for it in server.models if it.is_local and not (it.copy and self.read_only)):
            with about(model):
                source = LocalSource(self.state, model)
                if not self._source_at_hand(store, model):
                    source.check(store, server)
                # For any other source, only the import shows whether it is the same model.
                if store.is_foreign(model.name) and source.path.is_file():
                    theirs = store.manifests.blobs_of(store.manifest(model.name))
                    if any(f"sha256-{digest}" not in theirs for digest in source.digests().values()):
                        raise _clash(store, model)

    def download_size(self, sku: Sku, model: Model) -> int:
        from .huggingface import Repository  # most runs download nothing
        from .remote_headers import TIMEOUT_S, size_in_registry

        if model.source:
            return sum(it.size for it in picked_on_hub(Repository(model.source, sku.whole_env, TIMEOUT_S)).values())
        if model.base or self._source_at_hand(self.store(combine("sku", None, sku, Settings())), model):
            return 0
        return size_in_registry(model, sku.whole_env)

    def fetch(self, revision: Revision, fetcher: Fetcher) -> None:
        server, store = revision.spec, self.store(revision.spec)
        if not self.lacking(server):
            return
        make_folder(store.folder)
        with store.writing(), contextlib.ExitStack() as running:
            builder = cache(lambda: Builder(store, running.enter_context(fetcher())))
            for model in (it for it in server.models if not self.is_current(server, it)):
                was_foreign = store.is_foreign(model.name)  # as is a pull, until it is staged
                with about(model):
                    fetched = self._at_hand(server, model) or self._make(server, model, builder)
                    self._spare_foreign(store, model, fetched)
                store.stage(model.name, fetched, was_foreign=was_foreign)
                if store.manifest(model.name) is None:
                    store.promote(model.name)  # it replaces nothing

    @staticmethod
    def _spare_foreign(store: Store, model: Model, fetched: Fetched) -> None:
        """One of the very same layers is no clash: its record may have been lost."""
        if store.is_foreign(model.name) and not store.manifests.holds(store.manifest(model.name), fetched.manifest):
            store.release(store.manifests.blobs_of(fetched.manifest))
            raise _clash(store, model)

    def _add_blobs(self, server: Server, model: Model) -> tuple[Fetched, dict[str, str]]:
        """The record of a source, as yet with no manifest, and its files' digests."""
        store, signature = self.store(server), None
        progress.begin(f"{'importing' if model.is_local else 'downloading'} {model.name}")
        if model.on_hub:
            digests = add_huggingface_blobs(store, server, model)
        else:
            source = LocalSource(self.state, model)
            signature, digests = source.signature(), source.add_blobs(store)
        progress.begin(f"converting {model.name}")
        return Fetched("", model.source, signature, content_of(digests)), digests

    def _fetch_weights(self, server: Server, model: Model, builder: Builder) -> Fetched:
        store = self.store(server)
        if model.source:
            fetched, digests = self._add_blobs(server, model)
            return replace(fetched, manifest=builder.imported(digests))
        if store.is_foreign(model.name):  # only building on it shows whether it is the declared model
            return Fetched(str(store.manifest(model.name)))
        progress.begin(f"downloading {model.name}")
        fetched = Fetched(builder.pulled(model))
        if model.recipe:  # it may stand under the name by now, and is to count as ours even if the rest fails
            store.stage(model.name, fetched)
        return fetched

    def _adapter(self, server: Server, model: Model) -> tuple[Fetched, dict[str, str]]:
        store = self.store(server)
        if model.source is None:
            return Fetched(""), {}
        if had := self._source_at_hand(store, model):
            return had, {"adapter.gguf": store.manifests.layers(had.manifest, "adapter")[-1].removeprefix("sha256-")}
        return self._add_blobs(server, model)

    def _make(self, server: Server, model: Model, builder: Callable[[], Builder]) -> Fetched:
        adapter: dict[str, str] = {}
        if model.base:
            builder()  # before any blob is added, in case it does not start
            fetched, adapter = self._adapter(server, model)
            foundation = str(self._base_manifest(server, model))
        else:
            fetched = self._source_at_hand(self.store(server), model) or self._fetch_weights(server, model, builder())
            foundation = fetched.manifest
        if model.recipe is None:
            return fetched
        manifest = builder().built(model, foundation, adapter)
        return replace(fetched, manifest=manifest, recipe=model.recipe, built_on=foundation, has_base=bool(model.base))

    def forget(self, revision: Revision) -> None:
        self.store(revision.spec).drop(staged_name(revision))

    def stored(self) -> Iterator[Deletable]:
        store = self.store(Server())

        def under_lock(act: Callable[[ModelRecord], None], name: str) -> None:
            with store.writing():
                act(store.record(name))

        for record in store.records():
            name = record.name
            keys = Ollama().store_keys(Server(), Model(name))
            model = Stored(f"ollama {name}", "model", name, keys)
            yield model, partial(under_lock, store.delete, name)
            # While there are none, this stands for the version that the next fetch would retire.
            earlier = Stored(f"{model.id} earlier", "model", f"earlier versions of {name}", part_of=model.id)
            earlier = earlier if record.retired else replace(earlier, keys=keys, replaceable=True)
            yield earlier, partial(under_lock, store.drop_retired, name)
