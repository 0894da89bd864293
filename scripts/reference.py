"""Write docs/reference.md and docs/fleet.schema.json from the keys that the model declares."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._engines.registry import ENGINES
from ansible_collections.gpufleet.llm.plugins.module_utils._model import kinds, pools, requests, schema, server
from ansible_collections.gpufleet.llm.plugins.module_utils._model.facts import Node, NodeSettings
from ansible_collections.gpufleet.llm.plugins.module_utils._model.fleet import Fleet
from ansible_collections.gpufleet.llm.plugins.module_utils._model.gateway import GatewaySettings
from ansible_collections.gpufleet.llm.plugins.module_utils._model.gateway_access import Shares
from ansible_collections.gpufleet.llm.plugins.module_utils._model.instance import CountOrShare
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import REQUIRED, Key, Kind, Record, keys_of

DOCS = Path(__file__).resolve().parents[1] / "docs"
Schema = dict[str, Any]
_SCALAR: Schema = {"type": ["string", "number", "boolean"]}
_QUANTITY: Schema = {"type": ["string", "number"]}
_TEMPLATE: Schema = {"type": "string", "pattern": r"\{[{%]"}  # Ansible fills it in later


def _named(*words: object) -> Schema:
    return {"enum": list(words)}


def _values(item: Schema) -> Schema:
    return {"type": "object", "additionalProperties": item}


# The first that a kind is an instance of describes it, in words and for an editor.
_LEAVES: tuple[tuple[type[Kind], str, Schema], ...] = (
    (kinds.EngineName, ", ".join(f"`{it}`" for it in sorted(ENGINES)), _named(*sorted(ENGINES))),
    (kinds.Duration, "time or `forever`", _QUANTITY),
    (kinds.SizeOrShare, "size or share", _QUANTITY),
    (kinds.Size, "size", _QUANTITY),
    (kinds.Watts, "watts", _QUANTITY),
    (kinds.Environment, "mapping", _values({"type": ["string", "number", "boolean", "null"]})),
    (kinds.Labels, "mapping", _values(_SCALAR)),
    (Shares, "model, or weights by model", {"anyOf": [{"type": ["string", "array"]}, _values(_QUANTITY)]}),
    (kinds.Amounts, "mapping", _values(_QUANTITY)),
    (kinds.AbsolutePath, "path", {"type": "string", "pattern": "^/"}),
    (kinds.Mode, "text", {"type": "string", "pattern": "^[0-7]{3,4}$"}),
    (kinds.Verbatim, "text", _SCALAR),
    (requests.Count, "number or `auto`", {"anyOf": [{"type": "integer", "minimum": 0}, _named("auto")]}),
    (requests.Ports, "port or range", {"type": ["integer", "string"]}),
    (
        CountOrShare,
        "number or share",
        {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "string", "pattern": "%$"}]},
    ),
    (server.Version, "text", {"type": ["string", "integer"]}),
    (server.Images, "text or mapping", {"anyOf": [{"type": "string"}, _values({"type": "string"})]}),
    (server.GpuNeed, "`true`, `partial`, `false`", _named(True, False, "partial")),
    (pools.Price, "number or mapping", {"anyOf": [_QUANTITY, _values(_QUANTITY)]}),
    (pools.Unread, "number or size", _QUANTITY),
    (schema.Data, "mapping", {"type": "object"}),
    (schema.Flag, "boolean", {"type": "boolean"}),
    (schema.Text, "text", _QUANTITY),
)


def _leaf(kind: Kind) -> tuple[str, Schema]:
    for cls, words, described in _LEAVES:
        if isinstance(kind, cls):
            return words, described
    if isinstance(kind, schema.Choice):
        return ", ".join(f"`{it}`" for it in kind.choices), _named(*kind.choices, *[False] * ("no" in kind.choices))
    assert isinstance(kind, schema.Number), kind
    whole = isinstance(kind, schema.Integer)
    return "number", {"type": "integer" if whole else "number", "minimum": kind.least, "maximum": kind.most}


def _inner(kind: Kind) -> Kind | None:
    is_leaf = isinstance(kind, (kinds.Labels, Shares))
    return kind.item if isinstance(kind, (schema.ListOf, schema.MapOf)) and not is_leaf else None


def _records(cls: type, found: dict[type, None]) -> dict[type, None]:
    found[cls] = None
    for key in keys_of(cls).values():
        kind = _inner(key.kind) or key.kind
        if isinstance(kind, Record) and kind.cls not in found:
            _records(kind.cls, found)
    return found


def _schema_of(kind: Kind) -> Schema:
    forms: list[Schema]
    if isinstance(kind, Record):
        forms = [{"$ref": f"#/$defs/{kind.cls.__name__}"}, *([_QUANTITY] if kind.shorthand else [])]
    elif (inner := _inner(kind)) is None:
        forms = [_leaf(kind)[1]]
    elif isinstance(kind, schema.ListOf):
        forms = [{"type": "array", "items": _schema_of(inner), "maxItems": kind.most}, *_schema_of(inner)["anyOf"][:-1]]
    else:
        forms = [_values(_schema_of(inner))]
    return {"anyOf": [*forms, {"$ref": "#/$defs/unset"}]}


def _default(key: Key) -> Any:
    plain = None if key.default is REQUIRED else schema.plain(key.default)
    return None if plain in ([], {}) else plain


def _is_required(cls: type, name: str) -> bool:
    return keys_of(cls)[name].default is REQUIRED or (cls, name) == (Fleet, "name")


def _object(cls: type) -> Schema:
    properties = {}
    for name, key in keys_of(cls).items():
        default = {} if _default(key) is None else {"default": _default(key)}
        properties[name] = {"description": key.doc, **default, **_schema_of(key.kind)}
    required = [name for name in properties if _is_required(cls, name)]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def json_schema() -> Schema:
    records = {cls.__name__: _object(cls) for cls in _records(Fleet, {})}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A gpufleet spec, or a file of variables that has one under gpufleet",
        "if": {"type": "object", "required": ["gpufleet"]},
        "then": {"properties": {"gpufleet": {"$ref": "#/$defs/Fleet"}}},
        "else": {"$ref": "#/$defs/Fleet"},
        "$defs": {**records, "unset": {"anyOf": [{"type": "null"}, _TEMPLATE]}},
    }


def _words(kind: Kind) -> str:
    if isinstance(kind, Record):
        return f"[{kind.cls.__name__}](#{kind.cls.__name__.lower()})"
    if (inner := _inner(kind)) is None:
        return _leaf(kind)[0]
    return f"list of {_words(inner)}" if isinstance(kind, schema.ListOf) else f"{_words(inner)} by name"


def _table(cls: type, prefix: str) -> Iterator[str]:
    yield from (f"### {cls.__name__}", "", "| key | takes | default | meaning |", "|---|---|---|---|")
    for name, key in keys_of(cls).items():
        value = _default(key)
        default = "" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"
        cells = (f"`{prefix}{name}`", _words(key.kind), "required" if _is_required(cls, name) else default, key.doc)
        yield f"| {' | '.join(cells)}{' Secret.' * key.secret} |".replace("|  |", "| |")
    yield ""


def reference_page() -> str:
    lines = ["# Reference", "", "Written by `scripts/reference.py` from the model. A size with no unit is MiB.", ""]
    parts: Mapping[str, tuple[type, str]] = {
        "The spec": (Fleet, ""),
        "Host variables": (NodeSettings, "gpufleet_"),
        "The gateway's variables": (GatewaySettings, "gateway_"),
        "Node facts": (Node, ""),
    }
    seen: dict[type, None] = {}
    for title, (root, prefix) in parts.items():
        lines += [f"## {title}", ""]
        before = len(seen)
        for cls in list(_records(root, seen))[before:]:
            lines += _table(cls, prefix if cls is root else "")
    return "\n".join(lines)


def generated() -> dict[Path, str]:
    # One line a key keeps the file short, and its changes readable.
    text = json.dumps(json_schema(), ensure_ascii=False).replace('"properties": {', '"properties": {\n  ')
    return {
        DOCS / "reference.md": reference_page(),
        DOCS / "fleet.schema.json": text.replace('}]}, "', '}]},\n  "') + "\n",
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
