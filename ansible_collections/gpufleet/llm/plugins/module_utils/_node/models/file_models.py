"""Getting models onto the node as plain files, for any engine that picks its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..._engines.copies import FileEngine
from ..._engines.registry import engine_for
from ..._model.requests import Model
from ..._model.revision import Revision
from ..._model.server import Server, Sku
from .. import progress
from ..host.files import require_space
from ..host.http_client import SILENCE_S
from ..state import State
from .base import Deletable, EngineClient, Fetcher, about
from .copies import ModelCopies, is_as_listed, writing
from .sources import PathSource, content_of, files_under

if TYPE_CHECKING:
    from .huggingface import Repository, RepositoryFile


def _engine(sku: Sku) -> FileEngine:
    return cast(FileEngine, engine_for(sku))


class FileSource(PathSource):
    def __init__(self, state: State, sku: Sku, model: Model) -> None:
        super().__init__(state, model)
        self.engine = _engine(sku)
        self.in_place = bool(sku.models_dir) and self.path.resolve().is_relative_to(Path(str(sku.models_dir)).resolve())

    def files(self) -> dict[str, Path]:
        if not self.path.exists():
            raise self.absence()
        if self.path.is_dir():
            folder, names, file = self.path, [it for it in files_under(self.path) if not it.startswith(".")], None
        else:
            folder, file = self.path.parent, self.path.name
            names = [it.name for it in folder.iterdir() if it.is_file()]
        return {name: folder / it for name, it in self.engine.pick_files(names, str(self.path), file, None).items()}


def files_on_hub(sku: Sku, model: Model, timeout: float = SILENCE_S) -> tuple[Repository, Mapping[str, RepositoryFile]]:
    from .huggingface import Repository  # most runs download nothing

    repository = Repository(model.source or f"hf://{model.name}", sku.whole_env, timeout)
    repository.pin()
    listed = {file.path: file for file in repository.files()}
    picked = _engine(sku).pick_files(list(listed), repository.source, repository.file, repository.quant)
    return repository, {name: listed[it] for name, it in picked.items()}


class FileModels(EngineClient):
    def _copies(self, server: Server) -> ModelCopies:
        return ModelCopies(self, self.state.store(server), is_as_listed)

    def _source(self, server: Server, model: Model) -> FileSource | None:
        return FileSource(self.state, server, model) if model.is_local else None

    def _current(self, server: Server, model: Model) -> Path | None:
        return self._copies(server).current(_engine(server).copy_id(model), self._source(server, model))

    def copy_of(self, server: Server, model: Model) -> Path | None:
        return self._copies(server).last(_engine(server).copy_id(model))

    def lacking(self, server: Server) -> list[Model]:
        return [model for model in _engine(server).fetched_models(server) if self._current(server, model) is None]

    def missing(self, revision: Revision) -> list[Model]:
        copies, models = self._copies(revision.spec), _engine(revision.spec).fetched_models(revision.spec)
        return [model for model in models if not is_as_listed(copies.served_by(revision, model))]

    def outdated(self, revision: Revision) -> list[str]:
        server, missing, found = revision.spec, self.missing(revision), []
        for model in server.models:
            key, source = _engine(server).copy_id(model), self._source(server, model)
            if model in missing:
                found.append(f"model {model.name} is missing")
            elif source and self._copies(server).has_changed(revision, model, key, source):
                found.append(f"model {model.name} has changed")
        return found

    def check(self, server: Server) -> None:
        for model in (it for it in server.models if it.is_local and not (it.copy and self.read_only)):
            with about(model):
                if self._current(server, model) is None:
                    self._copies(server).check(FileSource(self.state, server, model))

    def download_size(self, sku: Sku, model: Model) -> int:
        from .remote_headers import TIMEOUT_S

        return sum(file.size for file in files_on_hub(sku, model, TIMEOUT_S)[1].values())

    def _download(self, server: Server, model: Model) -> Path:
        copies, key = self._copies(server), _engine(server).copy_id(model)
        repository, files = files_on_hub(server, model)
        scratch = copies.folder / f"incomplete-{key}"
        begun = sum((scratch / name).stat().st_size for name in files if (scratch / name).exists())
        require_space(scratch, sum(file.size for file in files.values()) - begun, "downloading it")
        digests = repository.download({scratch / name: file for name, file in files.items()})
        for stale in set(files_under(scratch)) - files.keys():
            (scratch / stale).unlink()
        return copies.adopt(key, scratch, content_of({name: digests[file.path] for name, file in files.items()}))

    def fetch(self, revision: Revision, fetcher: Fetcher) -> None:
        server, copies = revision.spec, self._copies(revision.spec)
        for model in _engine(server).fetched_models(server):
            with about(model), writing(copies.store):
                copy, source = self._current(server, model), self._source(server, model)
                if copy is None:
                    progress.begin(f"{'importing' if source else 'downloading'} {model.name}")
                    copy = (
                        copies.add(_engine(server).copy_id(model), source) if source else self._download(server, model)
                    )
                copies.serve(revision, model, copy)

    def settle(self, revision: Revision) -> None:
        for model in (it for it in revision.spec.models if it.is_local):
            self._copies(revision.spec).settle(revision, model, _engine(revision.spec).copy_id(model))

    def forget(self, revision: Revision) -> None:
        self._copies(revision.spec).release(revision)

    def stored(self) -> Iterator[Deletable]:
        return ModelCopies(self, self.state.root / "models" / FileEngine.store_folder, is_as_listed).stored("files")
