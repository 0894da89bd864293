"""From a constructor's arguments to a resource's inputs."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import pulumi
from pulumi import Output

from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import Kind, ListOf, MapOf, Record, keys_of

T = TypeVar("T", bound=type)


def _spelt_as_in_the_spec(name: Any) -> Any:
    return name[:-1] if isinstance(name, str) and name.endswith("_") and keyword.iskeyword(name[:-1]) else name


def _marked(kind: Kind, value: Any) -> Any:
    if not isinstance(kind, (Record, MapOf, ListOf)):
        return value
    if isinstance(value, Output) or inspect.isawaitable(value):
        return Output.from_input(value).apply(lambda known: _marked(kind, known))
    if isinstance(kind, ListOf):
        return (
            [_marked(kind.item, it) for it in value] if isinstance(value, (list, tuple)) else _marked(kind.item, value)
        )
    if not isinstance(value, Mapping):
        is_secret = isinstance(kind, Record) and kind.shorthand and keys_of(kind.cls)[kind.shorthand].secret
        return Output.secret(value) if is_secret else value
    if isinstance(kind, MapOf):
        return {str(name): _marked(kind.item, item) for name, item in value.items()}
    keys = keys_of(kind.cls)
    given = {_spelt_as_in_the_spec(name): item for name, item in value.items() if item is not None}
    return {
        name: item if name not in keys else Output.secret(item) if keys[name].secret else _marked(keys[name].kind, item)
        for name, item in given.items()
    }


def inputs_of(cls: type, args: Any) -> Any:
    """Secrets are marked here, at any depth, so that they are safe in state whether or not the program remembers to."""
    return _marked(Record(cls), args)


def default_owner(*more: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", ".".join((pulumi.get_project(), pulumi.get_stack(), *more)))


def documented(inputs: type, without: Collection[str] = ()) -> Callable[[T], T]:
    """Adds the arguments to a class's help, from the declarations that they are read by."""

    def add(cls: T) -> T:
        lines = [
            f":param {name}: {it.doc}" + (f" Default {it.default}." if isinstance(it.default, (str, int)) else "")
            for name, it in keys_of(inputs).items()
            if name not in without
        ]
        cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", *lines])
        return cls

    return add
