"""A node's facts and its servers' health as metrics. The target's labels add the node's name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._model.cards import Gpu
from .._model.exposition import Sample, gauges
from .._model.facts import Node, Workload
from .._model.instance import split_replica
from .._model.monitoring import PowerDomain
from .._model.quantities import MIB
from .._model.schema import read
from .._model.server import Server

MEANINGS = {
    "gpufleet_node_info": "1, with each of the node's labels as label_NAME.",
    "gpufleet_node_read_timestamp_seconds": "When the node was last read.",
    "gpufleet_server_status": "1 for the server's status: running, stopped, dead, changing, interrupted or unknown.",
    "gpufleet_server_healthy": "1 if the server runs, answers and has its models.",
    "gpufleet_server_backend": "1 for where a running server's models are now: gpu, partial, cpu or unknown.",
    "gpufleet_server_cards": "The cards and slices that the server holds.",
    "gpufleet_server_requires_gpu": "1 if the server has cards, and require_gpu accepts nothing less.",
    "gpufleet_card_healthy": "1 if the card can be used.",
    "gpufleet_card_power_watts": "What the card draws.",
    "gpufleet_card_power_limit_watts": "The card's power limit.",
    "gpufleet_card_memory_bytes": "The card's memory.",
    "gpufleet_card_memory_used_bytes": "The card's memory that is in use.",
    "gpufleet_power_node_watts": "The node's part of a domain's reserved, measured or used watts.",
    "gpufleet_power_overhead_watts": "What a domain draws apart from its nodes' cards and cores.",
    "gpufleet_power_limit_watts": "A domain's cap, less the margin.",
}


def _server(workload: Workload, live: Mapping[str, Any]) -> Iterator[Sample]:
    who = {"fleet": workload.owner or "", "server": workload.name, "replica_of": split_replica(workload.name)[0]}
    spec = read(Server, workload.spec, lenient=True) if workload.spec else None
    yield "gpufleet_server_status", {**who, "status": live.get("status", workload.status)}, 1
    if not (live.get("rank") and live.get("healthy")):  # a follower that runs says nothing of its group
        yield "gpufleet_server_healthy", who, live.get("healthy", False)
    if live.get("backend"):
        yield "gpufleet_server_backend", {**who, "backend": live["backend"]}, 1
    yield "gpufleet_server_cards", who, len(workload.devices)
    yield "gpufleet_server_requires_gpu", who, spec is not None and spec.gpu_need is True


def _card(gpu: Gpu) -> Iterator[Sample]:
    who = {"card": gpu.id, "model": gpu.model or ""}
    yield "gpufleet_card_healthy", who, not gpu.problem
    yield "gpufleet_card_power_watts", who, gpu.power_w
    yield "gpufleet_card_power_limit_watts", who, gpu.power_limit_w
    yield "gpufleet_card_memory_bytes", who, gpu.memory_mib and gpu.memory_mib * MIB
    yield "gpufleet_card_memory_used_bytes", who, gpu.memory_used_mib and gpu.memory_used_mib * MIB


def _power(watts: Mapping[str, float], domains: Sequence[PowerDomain]) -> Iterator[Sample]:
    for domain in domains:
        where = {"domain": domain.name}
        yield from (("gpufleet_power_node_watts", {**where, "kind": kind}, it) for kind, it in watts.items())
        yield "gpufleet_power_overhead_watts", where, domain.overhead_w
        yield "gpufleet_power_limit_watts", where, domain.limit_w


def node_metrics(
    node: Node, listed: Sequence[Mapping[str, Any]], watts: Mapping[str, float], domains: Sequence[PowerDomain]
) -> str:
    """`listed` has each server's health, as instance_info returns it."""
    labels = {f"label_{re.sub('[^A-Za-z0-9_]', '_', name)}": value for name, value in node.labels.items()}
    live = {(it["owner"], it["name"]): it for it in listed}
    samples: list[Sample] = [
        ("gpufleet_node_info", labels, 1),
        ("gpufleet_node_read_timestamp_seconds", {}, node.read_at),
        *(it for own in node.instances if not own.foreign for it in _server(own, live.get((own.owner, own.name), {}))),
        *(it for gpu in node.gpus for it in _card(gpu)),
        *_power(watts, domains),
    ]
    return gauges(MEANINGS, samples)
