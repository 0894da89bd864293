"""Engines whose models are copies in the store, each reached through a link of the generation's own."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from .._model.requests import Model
from .._model.revision import Revision
from .._model.server import Server
from .base import Engine

SERVED = ".gpufleet/served"  # in a store: for each generation, links to the copies that it serves


def source_id(model: Model, prefix: str = "") -> str:
    source = model.upload_folder if model.copy else model.source or f"hf://{model.name}"
    return hashlib.sha256(f"{prefix}{source}".encode()).hexdigest()[:16]


def served_link(revision: Revision, model: Model) -> str:
    # Engines guess at a model's family from the end of its path.
    at = revision.spec.models.index(model)
    return f"{SERVED}/{revision.generation}/{f'{at}-' if at else ''}{PurePosixPath(model.name).name}"


class FileEngine(Engine):
    """It is given plain files, from a folder or a repository, under the names that it asks for."""

    store_folder = "files"

    def fetched_models(self, server: Server) -> Sequence[Model]:
        """One with no `from` is named after its repository."""
        return server.models

    def pick_files(self, names: Sequence[str], source: str, file: str | None, quant: str | None) -> Mapping[str, str]:
        """Of the files at a source, those that it needs, by the name that each is to have."""
        raise NotImplementedError

    def copy_id(self, model: Model) -> str:
        return source_id(model, f"{self.name} ")

    def stored_name(self, model: Model) -> str:
        return f"{model.name} {model.source}"

    def store_keys(self, server: Server, model: Model) -> tuple[str, ...]:
        return (self.copy_id(model),) if model in self.fetched_models(server) else ()
