"""Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Optional

Sample = tuple[str, Mapping[str, str], Optional[float]]  # the metric, its labels, and its value if that is known


def _labels(labels: Mapping[str, str]) -> str:
    escaped = {name: it.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") for name, it in labels.items()}
    return "{" + ",".join(f'{name}="{value}"' for name, value in escaped.items()) + "}" if labels else ""


def gauges(meanings: Mapping[str, str], samples: Iterable[Sample]) -> str:
    lines = {name: [f"# HELP {name} {meaning}", f"# TYPE {name} gauge"] for name, meaning in meanings.items()}
    for name, labels, value in samples:
        if value is not None:
            lines[name].append(f"{name}{_labels(labels)} {value:.15g}")
    return "".join(f"{line}\n" for group in lines.values() for line in group)
