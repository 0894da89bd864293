"""The watchdog's back-off, and its metrics."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._model.exposition import Sample, gauges
from .requests import Watch

DAY_S = 24 * 3600
_BACKENDS = ("gpu", "partial", "cpu", "unknown")
_HELP = {
    "gpufleet_ollama_backend": "1 for where the server's models run.",
    "gpufleet_ollama_fault": "1 for the cause that keeps the server from the GPU.",
    "gpufleet_watchdog_attempts": "Repairs of the server that were tried in the last 24 hours.",
    "gpufleet_watchdog_gave_up": "1 if the server is off the GPU and the watchdog has nothing more to try.",
    "gpufleet_watchdog_servers": "Ollama servers found running.",
    "gpufleet_watchdog_errors": "Errors in the last check.",
    "gpufleet_watchdog_last_run_timestamp_seconds": "When the last check ended.",
}


def recent(attempts: Sequence[float], now: float) -> list[float]:
    """One from the future is of a clock that has since been set back."""
    return [at for at in attempts if 0 <= now - at < DAY_S]


def hold(attempts: Sequence[float], watch: Watch, now: float) -> tuple[str, str] | None:
    """The outcome and the reason, if a server with these earlier repairs must be left alone for now."""
    tried = recent(attempts, now)
    if not watch.repair:
        return "advice", "The watchdog is set only to report."
    if len(tried) >= watch.max_attempts:
        return "gave_up", f"It has had its {watch.max_attempts} repairs in 24 hours."
    if tried and (left := max(tried) + watch.backoff * 2 ** (len(tried) - 1) - now) > 0:
        return "waiting", f"The next repair is due in {left:.0f} s."
    return None


def _samples(server: Mapping[str, Any]) -> Iterator[Sample]:
    who, diagnosis = {"server": server["name"], "runs_in": server["runs_in"]}, server["diagnosis"]
    for backend in _BACKENDS:
        yield "gpufleet_ollama_backend", {**who, "backend": backend}, diagnosis["backend"] == backend
    if diagnosis["cause"]:
        yield "gpufleet_ollama_fault", {**who, "cause": diagnosis["cause"]}, 1
    yield "gpufleet_watchdog_attempts", who, server["recent_attempts"]
    yield "gpufleet_watchdog_gave_up", who, server["outcome"] in ("advice", "not_helped", "gave_up")


def metrics(servers: Sequence[Mapping[str, Any]], errors: int, now: float) -> str:
    samples = [sample for server in servers for sample in _samples(server)]
    samples += [
        ("gpufleet_watchdog_servers", {}, len(servers)),
        ("gpufleet_watchdog_errors", {}, errors),
        ("gpufleet_watchdog_last_run_timestamp_seconds", {}, int(now)),
    ]
    return gauges(_HELP, samples)
