"""Which stored data is deleted. A plan lists it by this rule, and a node deletes by it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, replace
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


def with_volumes(owner: str, stored: Iterable[Stored]) -> set[str]:
    """The names of an owner's servers, present or past, whose volumes are stored."""
    return {it.name for it in stored if f"{owner}/{it.name}" in it.keys}


@dataclass(frozen=True)
class Retention:
    owner: str
    clean: bool = False
    purged: Set[str] = frozenset()  # the data keys of servers that are purged
    leaving: Set[str] = frozenset()  # servers, as OWNER/NAME, that let go of what they use now
    wanted: Set[str] = frozenset()  # the data keys of servers that are to be
    refetched: Set[str] = frozenset()  # those of them whose models are fetched anew
    placed: Set[str] = frozenset()  # those of them that are to be on this node
    recovered: Set[str] = frozenset()  # servers, as OWNER/NAME, whose interrupted change is ended
    reinstated: Set[str] = frozenset()  # those of them that fall back to their predecessors

    def _outlasts_recovery(self, user: str, it: Stored) -> bool:
        return user not in self.recovered or user not in (it.on_trial if user in self.reinstated else it.in_passing)

    def _is_left_behind(self, it: Stored) -> bool:
        """Equal sources share one copy, which stays while one of them is still as it was."""
        is_shared = not it.part_of and any(key in self.wanted and key not in self.refetched for key in it.keys)
        return it.replaceable and not self.refetched.isdisjoint(it.keys) and not is_shared

    def _afterwards(self, it: Stored, own: Set[str]) -> Stored:
        """As it is once the servers run. `own` has the ids of their models."""
        if self._is_left_behind(it):  # what others keep, or serve by the model's name, is then the new version
            return replace(it, kept_by=(self.owner,), used_by=() if it.part_of else it.used_by)
        return replace(it, kept_by=(*it.kept_by, self.owner)) if it.part_of in own and not it.keys else it

    def _is_unwanted(self, it: Stored) -> bool:
        """By this owner."""
        is_purged = not it.part_of and not self.purged.isdisjoint((*it.keys, *it.used_by))
        if not (is_purged or (self.clean and it.kind != "volume")):
            return False
        is_left_behind = self._is_left_behind(it)
        if is_left_behind and it.part_of:  # a server that stays goes by the model's name, so it gets the new version
            return True
        is_needed = not self.wanted.isdisjoint(it.keys) and not is_left_behind
        staying = (user for user in it.used_by if self._outlasts_recovery(user, it))
        return all(user in self.leaving for user in staying if user.startswith(f"{self.owner}/")) and not is_needed

    def unwanted(self, stored: Collection[Stored]) -> Sequence[Stored]:
        """What the owner lets go of. A version goes with its model, and is not listed beside it."""
        found = {it.id: it for it in stored if self._is_unwanted(it)}
        own = {it.id for it in stored if not self.placed.isdisjoint(it.keys)}
        whole = (self._afterwards(it, own) for it in found.values() if it.part_of not in found)
        return [it for it in whole if not left_to(self.owner, it) or self.owner in it.kept_by]


def owner_of(keeper: str) -> str:
    """Also of a server, as OWNER/NAME."""
    return keeper.partition("/")[0]


def left_to(owner: str, it: Stored) -> list[str]:
    """The others that use or keep it. It is deleted only when the last one lets go."""
    is_outdated = not it.keys and owner in it.kept_by  # nobody can name it, so any of its model's keepers decides
    return sorted({*map(owner_of, it.used_by), *(() if is_outdated else it.kept_by)} - {owner})
