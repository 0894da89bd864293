"""Keeping Ollama's store in line with the declared models."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from ..._engines.ollama.engine import Ollama
from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.revision import Revision
from ..._model.server import Server, Sku
from ..._model.stored import Stored
from .. import progress
from ..host.files import file_digest, make_folder, require_space
from ..host.http_client import Client
from .base import Deletable, EngineClient, Fetcher, about
from .ollama_sources import LocalSource, add_huggingface_blobs, pick_files
from .ollama_store import Fetched, ModelRecord, Store, blobs_of
from .sources import content_of

SILENCE_S = 1800


def staged_name(revision: Revision) -> str:
    return f"gpufleet-staged/{revision.generation}"


def _clash(store: Store, model: Model) -> GpufleetError:
    return GpufleetError(
        f"{store.folder} has another model of this name, which gpufleet did not put there. "
        f"Rename one of them, drop `from` to serve that one, or delete it with `ollama rm {model.name}`."
    )


class OllamaModels(EngineClient):
    def store(self, server: Server) -> Store:
        return Store(self.state, server)

    def _came_from(self, store: Store, fetched: Fetched | None, model: Model) -> bool:
        """Whether this is what the model's source would give today."""
        if fetched is None or fetched.source != model.source or not store.is_whole(fetched.manifest):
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
            if source.content() != fetched.content:
                return False
        except GpufleetError:
            return False
        record = store.record(model.name)
        if record.current == fetched:  # touched only: spare the next run the hashing
            self.untidy = True
            if not self.read_only:
                store.save(replace(record, current=replace(fetched, signature=signature)))
        return True

    def is_current(self, store: Store, model: Model) -> bool:
        manifest, current = store.manifest(model.name), store.record(model.name).current
        if manifest is None:
            return False
        if model.source is None:
            return current is None or current.source is None or current.manifest != manifest
        return current is not None and current.manifest == manifest and self._came_from(store, current, model)

    def is_staged(self, store: Store, model: Model) -> bool:
        return self._came_from(store, store.record(model.name).staged, model)

    def _at_hand(self, store: Store, model: Model) -> Fetched | None:
        record = store.record(model.name)
        return next((it for it in (record.staged, record.current) if self._came_from(store, it, model)), None)

    def lacking(self, server: Server) -> list[Model]:
        store = self.store(server)
        return [
            model
            for model in server.models
            # For a stopped server, a changed model stays staged until a start verifies it.
            if not self.is_current(store, model) and not (server.state == "stopped" and self.is_staged(store, model))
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
        return [it for it in there if (had := store.record(it.name).current) and had.source != it.source]

    def check(self, server: Server) -> None:
        store = self.store(server)
        for model in (it for it in server.models if it.is_local and not (it.copy and self.read_only)):
            with about(model):
                source = LocalSource(self.state, model)
                if not self._at_hand(store, model):
                    source.check(store)
                # For any other source, only the import shows whether it is the same model.
                theirs = blobs_of(store.manifest(model.name)) if store.is_foreign(model.name) else None
                if theirs and source.path.is_file() and f"sha256-{file_digest(source.path)}" not in theirs:
                    raise _clash(store, model)

    def download_size(self, sku: Sku, model: Model) -> int:
        from .remote_headers import size_in_registry, size_on_hub  # most runs download nothing

        env = sku.whole_env
        return size_on_hub(model.source, env, pick_files) if model.source else size_in_registry(model, env)

    def fetch(self, revision: Revision, fetcher: Fetcher) -> None:
        store = self.store(revision.spec)
        if not self.lacking(revision.spec):
            return
        make_folder(store.folder)
        with store.writing(), contextlib.ExitStack() as running:
            helper = None
            for model in revision.spec.models:
                if self.is_current(store, model):
                    continue
                fetched = self._at_hand(store, model)
                if fetched is None:
                    helper = helper or running.enter_context(fetcher())
                    progress.begin(f"{'importing' if model.is_local else 'downloading'} {model.name}")
                    with about(model):
                        fetched = (
                            self._import(store, helper, model) if model.source else self._pull(store, helper, model)
                        )
                with about(model):
                    self._spare_foreign(store, model, fetched)
                store.stage(model.name, fetched)
                if store.manifest(model.name) is None:
                    store.promote(model.name)  # it replaces nothing

    @staticmethod
    def _spare_foreign(store: Store, model: Model, fetched: Fetched) -> None:
        """One of the very same layers is no clash: its record may have been lost."""
        layers = blobs_of(fetched.manifest) or {}
        if model.source and store.is_foreign(model.name) and blobs_of(store.manifest(model.name)) != layers:
            store.release(set(layers))
            raise _clash(store, model)

    def _import(self, store: Store, helper: Revision, model: Model) -> Fetched:
        if model.on_hub:
            signature, digests = (
                None,
                add_huggingface_blobs(store, str(model.source), {**helper.spec.env, **helper.spec.secret_env}),
            )
        else:
            source = LocalSource(self.state, model)
            signature, digests = source.signature(), source.add_blobs(store)
        name = staged_name(helper)
        progress.begin(f"converting {model.name}")
        try:
            request = {"model": name, "files": {file: f"sha256:{digest}" for file, digest in digests.items()}}
            for __ in Client(helper.url).stream("/api/create", request, SILENCE_S):
                pass
            return Fetched(self._arrived(store, name), model.source, signature, content_of(digests))
        finally:
            store.release({f"sha256-{digest}" for digest in digests.values()})
            store.drop(name)

    def _pull(self, store: Store, helper: Revision, model: Model) -> Fetched:
        serving = store.manifest(model.name)
        layers: dict[str, tuple[int, int]] = {}
        request = {"model": model.name, "insecure": model.insecure}
        try:
            for event in Client(helper.url).stream("/api/pull", request, SILENCE_S):
                if total := event.get("total"):
                    done = event.get("completed", 0)
                    if event.get("digest") not in layers:  # a layer's size is known only as its download starts
                        require_space(store.folder, total - done, "pulling it")
                    layers[event.get("digest")] = done, total
                    progress.advance(*map(sum, zip(*layers.values())))
            return Fetched(self._arrived(store, model.name))
        except GpufleetError as error:
            raise GpufleetError(
                f"the pull failed: {error}. Check the name and the node's network, or use `from`."
            ) from None
        finally:
            if serving:  # a pull cannot be given another name, so put the old model back at once
                store.put(model.name, serving)

    @staticmethod
    def _arrived(store: Store, name: str) -> str:
        manifest = store.manifest(name)
        if manifest is None:
            raise GpufleetError(f"Ollama ended without storing it in {store.folder}")
        return manifest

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
