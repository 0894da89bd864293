"""Sums of the lines that a node's gateways have written, read one at a time."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timezone
from operator import add
from pathlib import Path
from typing import Any, Optional

from ..._model.schema import read
from ..._model.usage import COUNTS, UsageQuery, counts_of
from ..machine import Machine

_START = '{"time"'  # never inside a line, where a text's quotes are escaped
_Sums = dict[tuple[Optional[str], Optional[str]], tuple[int, ...]]  # by key and model


def _sum(lines: Iterable[str]) -> tuple[_Sums, int]:
    """With the number of lines that are damaged."""
    sums: _Sums = {}
    damaged, nothing, decode = 0, (0,) * len(COUNTS), json.JSONDecoder().raw_decode
    for text in lines:
        # What is written after a torn line goes on where that ended.
        start = max(0, text.rfind(_START))
        damaged += start > 0
        try:
            line = decode(text, start)[0]
            group = (line["key"], line["model"])
            if group not in sums and not all(it is None or isinstance(it, str) for it in group):
                raise TypeError
            sums[group] = tuple(map(add, sums.get(group, nothing), counts_of(line)))
        except (ValueError, KeyError, TypeError, RecursionError):
            damaged += 1
    return sums, damaged


def _names(folder: Path) -> list[str]:
    """Unlike glob, it does not pass over a folder that this user may not read."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _files(gateways: Path, query: UsageQuery) -> Iterator[tuple[str, Path]]:
    today = datetime.now(timezone.utc).date()
    for owner in [query.owner] if query.owner else _names(gateways):
        for name in _names(gateways / owner / "usage"):
            if (day := re.fullmatch(r"([0-9]{4}-[0-9]{2}-[0-9]{2})\.jsonl", name)) and query.covers(day[1], today):
                yield owner, gateways / owner / "usage" / name


def sum_usage(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    rows, damaged_lines = [], 0
    for owner, path in _files(machine.state.gateways, read(UsageQuery, args)):
        # The gateway may delete an old day meanwhile.
        with contextlib.suppress(FileNotFoundError), path.open(encoding="utf-8", errors="replace") as lines:
            sums, damaged = _sum(lines)
            damaged_lines += damaged
            rows += [
                {"owner": owner, "day": path.stem, "key": key, "model": model, **dict(zip(COUNTS, counts))}
                for (key, model), counts in sums.items()
            ]
    return {"usage": rows, "damaged_lines": damaged_lines}
