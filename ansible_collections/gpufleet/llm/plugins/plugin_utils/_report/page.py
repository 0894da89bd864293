"""The report as one HTML page that needs nothing else."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import Any

from ...module_utils._model.instance import split_replica
from .templates import render


def _colours(report: Mapping[str, Any]) -> Callable[[Mapping[str, Any]], str]:
    """One for an instance's replicas, far from its neighbours', and grey for what is foreign."""
    instances = sorted({split_replica(server["name"])[0] for server in report["servers"]})
    hues = {name: (215 + 137.5 * at) % 360 for at, name in enumerate(instances)}
    return lambda claim: "#667085" if claim["foreign"] else f"hsl({hues[split_replica(claim['name'])[0]]},45%,36%)"


def report_page(report: Mapping[str, Any]) -> str:
    filters: dict[str, Callable[..., str]] = dict(  # noqa: C408
        colour=_colours(report),
        short=lambda model: re.sub(r"^(?:(?:NVIDIA|GeForce|AMD|Radeon|Tesla) )+", "", model),
        domain=lambda where, otherwise: ", ".join(map(" ".join, where.items())) or otherwise,
        gib=lambda mib: "?" if mib is None else f"{mib / 1024:.1f}".removesuffix(".0"),
        moment=lambda seconds: datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        money=lambda amount: f"{amount:.2f}" if amount >= 0.1 or not amount else f"{amount:.2g}",
        number="{:,}".format,
        share=lambda part, whole: f"{min(100, 100 * part / whole) if whole else 100:.1f}%",
    )
    return render("page.html.j2", filters, **report)
