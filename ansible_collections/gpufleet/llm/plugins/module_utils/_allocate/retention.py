"""Which stored data is deleted. A plan lists it by this rule, and a node deletes by it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from pathlib import PurePosixPath

from .._engines.registry import engine_for
from .._model.requests import Model
from .._model.server import Server
from .._model.stored import Stored


def store_key(key: str, models_dir: object = None) -> str:
    return f"{key} in {PurePosixPath(str(models_dir))}" if models_dir else key


def model_keys(server: Server, model: Model) -> set[str]:
    in_store = {store_key(it, server.models_dir) for it in engine_for(server).store_keys(server, model)}
    return in_store | {model.upload_folder} if model.copy else in_store


def data_keys(owner: str, server: Server) -> set[str]:
    """What a server needs, in the terms of `Stored.keys`. Its own name stands for its volumes."""
    return {f"{owner}/{server.name}"}.union(*(model_keys(server, model) for model in server.models))


@dataclass(frozen=True)
class Retention:
    clean: bool = False
    purged: Set[str] = frozenset()  # the data keys of servers that are purged
    leaving: Set[str] = frozenset()  # servers, as OWNER/NAME, that let go of what they use now
    wanted: Set[str] = frozenset()  # the data keys of servers that are to be
    refetched: Set[str] = frozenset()  # those of them whose models are fetched anew

    def _deletes(self, it: Stored) -> bool:
        is_purged = not it.part_of and not self.purged.isdisjoint((*it.keys, *it.used_by))
        if not (is_purged or (self.clean and it.kind != "volume")):
            return False
        needed = (key in self.wanted and not (it.replaceable and key in self.refetched) for key in it.keys)
        return all(user in self.leaving for user in it.used_by) and not any(needed)

    def deleted(self, stored: Iterable[Stored]) -> Sequence[Stored]:
        """A version goes with its model, and is not listed beside it."""
        found = {it.id: it for it in stored if self._deletes(it)}
        return [it for it in found.values() if it.part_of not in found]
