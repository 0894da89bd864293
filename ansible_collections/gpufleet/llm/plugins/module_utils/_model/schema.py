"""Reading untrusted data into frozen dataclasses, with every fault reported at once.

A dataclass declares each key once, with `key(kind, doc)`. The reader, the module options and their
documentation all come from that declaration, and `plain` writes what the reader reads.
"""

# key() is only called in the body of a dataclass.
# pylint: disable=invalid-field-call
from __future__ import annotations

import dataclasses
import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from .errors import SpecError

T = TypeVar("T")
Faults = list[tuple[str, str]]
REQUIRED: Any = object()
MOST_ITEMS = 200_000
LONGEST_TEXT = 65_536
_UNKNOWN = "_unknown_keys"  # the attribute in which a record that was read leniently keeps them


class InvalidError(Exception):
    """What is wrong with one value. The caller knows its path."""


class Kind:
    """How one value is read. Containers add their parts' faults to `faults`; all else raises InvalidError."""

    ansible_type = "raw"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        raise NotImplementedError


def attempt(kind: Kind, value: Any, path: str, faults: Faults) -> Any:
    """The value as read, or None with its fault recorded."""
    try:
        return kind.read(value, path, faults)
    except InvalidError as problem:
        faults.append((path, str(problem)))
        return None


def describe(value: object) -> str:
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, (list, tuple)):
        return "a list"
    if isinstance(value, str):
        return f'"{value[:60]}…"' if len(value) > 60 else f'"{value}"'
    return "nothing" if value is None else str(value).lower()[:60]


def suggest(word: object, known: Iterable[str], noun: str = "keys") -> str:
    """The nearest valid spelling, or else all of them."""
    spellings = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(str(word).lower()[:100], spellings, n=1)
    if nearest:
        return f'Did you mean "{spellings[nearest[0]]}"?'
    return f"Valid {noun}: {', '.join(list(spellings.values())[:40]) or 'none'}."


def child(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


def _no_mapping(value: object, of: Kind) -> InvalidError:
    """Never echoes what may be a credential in the wrong shape."""
    is_secret = isinstance(of, Record) and any(declared.secret for declared in keys_of(of.cls).values())
    return InvalidError("expected a mapping." if is_secret else f"expected a mapping, got {describe(value)}.")


class Data(Kind):
    """A mapping that is passed on as it is."""

    ansible_type = "dict"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if not isinstance(value, Mapping):
            raise InvalidError(f"expected a mapping, got {describe(value)}.")
        return value


class Text(Kind):
    ansible_type = "str"

    def __init__(self, pattern: str | None = None, expected: str = "text") -> None:
        self.pattern, self.expected = pattern, expected

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if isinstance(value, bool) or not isinstance(value, (str, int, float)):
            raise InvalidError(f"expected {self.expected}, got {describe(value)}.")
        # Pulumi hands every number over as a float.
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
        if len(text) > LONGEST_TEXT:
            raise InvalidError(f"is longer than the limit of {LONGEST_TEXT} characters.")
        if "\0" in text or (self.pattern and not re.fullmatch(self.pattern, text)):
            raise InvalidError(f"expected {self.expected}, got {describe(value)}.")
        return text


class Choice(Kind):
    ansible_type = "str"

    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        word = "no" if value is False else str(value).strip().lower()  # YAML reads a bare no as false
        if word not in self.choices:
            raise InvalidError(f"{describe(value)} is not valid. {suggest(word, self.choices, 'values')}")
        return word


class Number(Kind):
    ansible_type = "float"
    expected = "a number"

    def __init__(self, least: float = 0, most: float = 10**12) -> None:
        self.least, self.most = least, most

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not self.least <= number <= self.most:
            raise InvalidError(f"expected {self.expected} from {self.least} to {self.most}, got {describe(value)}.")
        return int(number) if number.is_integer() else number


class Integer(Number):
    ansible_type = "int"
    expected = "a whole number"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        number = super().read(value, path, faults)
        if not isinstance(number, int):
            raise InvalidError(f"expected a whole number, got {describe(value)}.")
        return number


class Flag(Kind):
    ansible_type = "bool"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        word = str(value).strip().lower()
        if word in ("true", "yes", "on", "1"):
            return True
        if word in ("false", "no", "off", "0"):
            return False
        raise InvalidError(f"expected true or false, got {describe(value)}.")


class ListOf(Kind):
    """A list; a single item stands for a list of one."""

    ansible_type = "list"

    def __init__(self, item: Kind, most: int = 1024) -> None:
        self.item, self.most = item, most

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if isinstance(value, str) or not isinstance(value, Sequence):
            items = [attempt(self.item, value, path, faults)]
        elif len(value) > self.most:
            raise InvalidError(f"has {len(value)} entries; the limit is {self.most}.")
        else:
            items = [attempt(self.item, item, f"{path}[{at}]", faults) for at, item in enumerate(value)]
        return tuple(item for item in items if item is not None)


class MapOf(Kind):
    ansible_type = "dict"

    def __init__(self, item: Kind, names: Kind | None = None, most: int = MOST_ITEMS) -> None:
        self.item, self.names, self.most = item, names or Text(), most

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if not isinstance(value, Mapping):
            raise _no_mapping(value, self.item)
        if len(value) > self.most:
            raise InvalidError(f"has {len(value)} entries; the limit is {self.most}.")
        pairs = (
            (attempt(self.names, name, child(path, name), faults), attempt(self.item, item, child(path, name), faults))
            for name, item in value.items()
        )
        return {name: item for name, item in pairs if name is not None and item is not None}


class Key(NamedTuple):
    """One declared key of a dataclass."""

    attribute: str
    kind: Kind
    doc: str
    default: Any
    secret: bool


def key(kind: Kind, doc: str = "", default: Any = None, *, name: str | None = None, secret: bool = False) -> Any:
    """Declare a dataclass field as a key. `name` is its spelling in data, where that differs."""
    metadata = {"kind": kind, "doc": doc, "default": default, "name": name, "secret": secret}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata, repr=not secret)
    return dataclasses.field(default=None if default is REQUIRED else default, metadata=metadata, repr=not secret)


@cache
def keys_of(cls: Any) -> dict[str, Key]:
    return {
        meta["name"] or field.name: Key(field.name, meta["kind"], meta["doc"], meta["default"], meta["secret"])
        for field in dataclasses.fields(cls)
        if (meta := field.metadata)
    }


@cache
def _outline(cls: Any) -> tuple[Any, dict[str, str]]:
    """A record with every default, and the attribute of each required key."""
    return cls(), {name: it.attribute for name, it in keys_of(cls).items() if it.default is REQUIRED}


class Record(Kind):
    """A mapping read into a dataclass, whose optional `faults()` yields (key, problem) for rules across keys.

    `lenient` ignores those rules and sets unknown keys aside, for data that another release may have written.
    `shorthand` is the key that a bare value stands for.
    """

    ansible_type = "dict"

    def __init__(self, cls: Any, *, lenient: bool = False, shorthand: str | None = None) -> None:
        self.cls, self.lenient, self.shorthand = cls, lenient, shorthand

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if self.shorthand and isinstance(value, (str, int, float)) and not isinstance(value, bool):
            value = {self.shorthand: value}
        keys = keys_of(self.cls)
        if not isinstance(value, Mapping):
            raise _no_mapping(value, self)
        found: dict[str, Any] = {}
        start = len(faults)
        for name, item in value.items():
            if name in keys:
                read = None if item is None else attempt(keys[name].kind, item, child(path, name), faults)
                if read is not None:
                    found[keys[name].attribute] = read
            elif self.lenient:
                found.setdefault(_UNKNOWN, {})[name] = item
            else:
                faults.append((child(path, name), f"unknown key. {suggest(name, keys)}"))
        blank, required = _outline(self.cls)
        if missing := [name for name, attribute in required.items() if attribute not in found]:
            faults.extend((child(path, name), "is required.") for name in missing if value.get(name) is None)
            return None
        record = evolve(blank, **found)
        if not self.lenient and hasattr(record, "faults"):
            # A rule across keys would only echo a fault of the key that it names.
            faulty = [at for at, __ in faults[start:]]
            across = ((child(path, name), problem) for name, problem in record.faults())
            faults.extend((at, problem) for at, problem in across if not any(bad.startswith(at) for bad in faulty))
        return record


def read_with(kind: Kind, value: Any, path: str = "") -> Any:
    faults: Faults = []
    result = attempt(kind, value, path, faults)
    if faults:
        raise SpecError(faults)
    return result


def read(cls: type[T], value: Any, path: str = "", *, lenient: bool = False) -> T:
    """A mapping as an instance of `cls`, or a SpecError with every fault."""
    record: T = read_with(Record(cls, lenient=lenient), value, path)
    return record


def evolve(record: T, **changes: Any) -> T:
    """As dataclasses.replace, for records that are copied by the thousand: it takes a tenth of the time."""
    copy = object.__new__(type(record))
    vars(copy).update(vars(record), **changes)
    return copy


def plain(value: Any, *, full: bool = False, secrets: bool = False, unknown: bool = False) -> Any:
    """JSON data that reads back equal. Keys at their default are left out unless `full`, and secrets unless asked.

    `unknown` puts back the keys that a lenient reading set aside, which `evolve` keeps and `replace` drops. They may
    be another release's secrets.
    """

    def write(value: Any) -> Any:
        if value is None or isinstance(value, (str, int, float)):
            return value
        if isinstance(value, (list, tuple)):
            return [write(item) for item in value]
        if isinstance(value, Mapping):
            return {name: write(item) for name, item in value.items()}
        keys = keys_of(value.__class__)
        if not keys:
            return str(value)
        known = {
            name: write(getattr(value, it.attribute))
            for name, it in keys.items()
            if (secrets or not it.secret) and (full or getattr(value, it.attribute) != it.default)
        }
        return {**known, **getattr(value, _UNKNOWN, {})} if unknown else known

    return write(value)
