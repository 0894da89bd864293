"""The monitoring role's Grafana dashboard. role_files.py writes it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

Panel = tuple[str, str, dict[str, str]]  # its title, its unit, and its queries by legend
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_FLEET, _NODE = 'fleet=~"$fleet"', 'node=~"$node"'
_SERVERS, _SERVER, _CARD = f"{{{_FLEET}, {_NODE}}}", "{{server}} on {{node}}", "{{node}} {{card}}"
_ACROSS, _HEIGHT = 3, 8


def _rate(by: str, series: str, *more: str) -> str:
    return f"sum by ({by}) (rate(gpufleet_gateway_{series}{{{', '.join((_FLEET, *more))}}}[$__rate_interval]))"


def _quantiles(series: str) -> dict[str, str]:
    buckets = _rate("model, le", f"{series}_bucket")
    return {f"{{{{model}}}} p{it}": f"histogram_quantile({it / 100}, {buckets})" for it in (50, 95)}


def _engines(join: str, vllm: str, sglang: str) -> dict[str, str]:
    """A server may have several ranks, and be scraped through several gateways."""
    ranks = f"{join} by (fleet, node, server, via) ({vllm}{_SERVERS} or {sglang}{_SERVERS})"
    return {_SERVER: f"max by (fleet, node, server) ({ranks})"}


_REQUESTS, _FAILED = _rate("model", "requests_total"), _rate("model", "requests_total", 'status=~"5.."')
ROWS: dict[str, list[Panel]] = {
    "Servers": [
        (
            "Healthy replicas",
            "none",
            {"{{replica_of}}": f"sum by (fleet, replica_of) (gpufleet_server_healthy{_SERVERS})"},
        ),
        ("Servers by status", "none", {"{{status}}": f"sum by (status) (gpufleet_server_status{_SERVERS})"}),
        ("Where models run", "none", {"{{backend}}": f"sum by (backend) (gpufleet_server_backend{_SERVERS})"}),
    ],
    "Traffic through the gateway": [
        ("Requests by model", "reqps", {"{{model}}": _REQUESTS}),
        ("Requests by key and status", "reqps", {"{{key}} {{status}}": _rate("key, status", "requests_total")}),
        ("Failed requests", "percentunit", {"{{model}}": f"({_FAILED} or 0 * {_REQUESTS}) / {_REQUESTS}"}),
        ("Time to first byte", "s", _quantiles("first_byte_seconds")),
        ("Duration", "s", _quantiles("duration_seconds")),
        (
            "Requests in flight",
            "none",
            {_SERVER: f"sum by (fleet, node, server) (gpufleet_gateway_server_requests{_SERVERS})"},
        ),
        ("Tokens a second by model", "short", {"{{model}} {{direction}}": _rate("model, direction", "tokens_total")}),
        ("Tokens a second by key", "short", {"{{key}} {{direction}}": _rate("key, direction", "tokens_total")}),
        (
            "Replicas that the gateway reaches",
            "none",
            {"{{model}}": f"min by (fleet, model) (gpufleet_gateway_healthy_replicas{{{_FLEET}}})"},
        ),
    ],
    "vLLM and SGLang": [
        ("Requests running", "none", _engines("sum", "vllm:num_requests_running", "sglang:num_running_reqs")),
        ("Requests waiting", "none", _engines("sum", "vllm:num_requests_waiting", "sglang:num_queue_reqs")),
        ("KV cache in use", "percentunit", _engines("max", "vllm:kv_cache_usage_perc", "sglang:token_usage")),
    ],
    "Cards and power": [
        (
            "Card memory in use",
            "percentunit",
            {_CARD: f"gpufleet_card_memory_used_bytes{{{_NODE}}} / gpufleet_card_memory_bytes"},
        ),
        ("Card power", "watt", {_CARD: f"gpufleet_card_power_watts{{{_NODE}}}"}),
        (
            "Racks and their limits",
            "watt",
            {
                "{{domain}} {{kind}}": 'domain:gpufleet_power_watts:sum{kind!="used"}',
                "{{domain}} limit": "min by (domain) (gpufleet_power_limit_watts)",
            },
        ),
    ],
}


def _panels() -> Iterator[dict[str, Any]]:
    top, width = 0, 24 // _ACROSS
    for row, panels in ROWS.items():
        place = {"x": 0, "y": top, "w": 24, "h": 1}
        yield {"type": "row", "title": row, "collapsed": False, "panels": [], "gridPos": place}
        for at, (title, unit, queries) in enumerate(panels):
            down, across = divmod(at, _ACROSS)
            yield {
                "type": "timeseries",
                "title": title,
                "datasource": _SOURCE,
                "gridPos": {"x": across * width, "y": top + 1 + down * _HEIGHT, "w": width, "h": _HEIGHT},
                "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
                "options": {},
                "targets": [
                    {"refId": name, "datasource": _SOURCE, "expr": query, "legendFormat": legend}
                    for name, (legend, query) in zip("AB", queries.items())
                ],
            }
        top += 1 + -(-len(panels) // _ACROSS) * _HEIGHT


def _variable(label: str, series: str) -> dict[str, Any]:
    return {
        "type": "query",
        "name": label,
        "datasource": _SOURCE,
        "query": f"label_values({series}, {label})",
        "refresh": 2,  # when the time range changes
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }


def dashboard() -> str:
    source = {"type": "datasource", "name": "datasource", "query": "prometheus"}
    variables = [source, _variable("fleet", "gpufleet_server_status"), _variable("node", "gpufleet_node_info")]
    board = {
        "uid": "gpufleet",
        "title": "gpufleet",
        "schemaVersion": 36,
        "editable": True,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": variables},
        "panels": [{"id": at, **panel} for at, panel in enumerate(_panels(), 1)],
    }
    return json.dumps(board).replace('{"id": ', '\n{"id": ') + "\n"
