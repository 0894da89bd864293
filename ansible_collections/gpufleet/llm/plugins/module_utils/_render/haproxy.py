"""A gateway as HAProxy's configuration. All that changes without a reload is in the routing table."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._model.gateway import GatewaySettings
from .lua.program import PROGRAM

OLDEST_VERSION = (2, 4)
CERTIFICATE, LUA = "tls.pem", "gateway.lua"
# Or glibc would keep what a burst of large requests has freed.
ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": "32768"}
_CLIENTS = 2000
_PROGRAM_HASH = hashlib.sha256(PROGRAM.encode()).hexdigest()


@dataclass(frozen=True)
class Proxy:
    """Everything that the configuration is made from."""

    settings: GatewaySettings
    address: str
    metrics_address: str | None
    certificate_hash: str | None
    user: str | None


def _sections(proxy: Proxy) -> Iterator[tuple[str, Sequence[str]]]:
    settings = proxy.settings
    yield (
        "global",
        [
            f"maxconn {2 * _CLIENTS}",  # the rest of the descriptors are for health checks
            "no strict-limits",
            "nbthread 1",  # Lua runs on one at a time, and a socket can be closed only on its own
            # Before 2.5 the listeners survive a reload only through this.
            "stats socket unix@worker.sock mode 600 level admin expose-fd listeners",
            *([f"user {proxy.user}"] if proxy.user else []),
            "log stdout format short daemon",
            "tune.lua.forced-yield 2000000000",  # the program takes turns by itself, and so needs no locks
            "tune.lua.service-timeout 0",  # which would add up over a long stream
            f"lua-load {LUA}",
        ],
    )
    yield (
        "defaults",
        [
            "mode http",
            "option http-no-delay",  # a token is passed on as it comes
            "option abortonclose",  # a server stops working for a client that has left
            "option disable-h2-upgrade",
            # Or a reload closes idle connections, and a client that is just then sending on one loses its request.
            ".if version_atleast(2.4.13)",
            "option idle-close-on-response",
            ".endif",
            "timeout connect 3s",
            "timeout http-request 60s",
            "timeout http-keep-alive 300s",
            f"timeout client {int(settings.idle_timeout)}s",
            "timeout server 24d",  # the Lua keeps its own, for each attempt
        ],
    )
    tls = f" ssl crt {CERTIFICATE} ssl-min-ver TLSv1.2 alpn http/1.1" if settings.certificate else ""
    yield (
        "listen clients",
        [
            f"bind {proxy.address}:{settings.port}{tls}",
            f"maxconn {_CLIENTS}",
            "log global",
            # Without %B it would be written before the answer has passed.
            'log-format "%ci:%cp %HM %HP %ST %B %Ta %ts %[var(txn.request),lua.finish]"',
            "http-request set-var(txn.bearer) \"req.fhdr(authorization),regsub('^bearer +','',i),sha2(256),hex\"",
            "http-request set-var(txn.api_key) req.fhdr(x-api-key),sha2(256),hex",
            "http-request use-service lua.clients",
        ],
    )
    if proxy.metrics_address:
        bind = f"bind {proxy.metrics_address}:{settings.metrics_port}"
        yield "listen metrics", [bind, "maxconn 500", "http-request use-service lua.metrics"]


def outline(proxy: Proxy) -> str:
    """What the running HAProxy says of itself, to show which configuration it has."""
    text = json.dumps([list(_sections(proxy)), proxy.certificate_hash, _PROGRAM_HASH])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def configuration(proxy: Proxy) -> str:
    lines = ["# Written by gpufleet, which will overwrite any change."]
    for title, body in _sections(proxy):
        described = [f"description {outline(proxy)}"] if title == "global" else []
        lines += [title, *(f"    {line}" for line in (*described, *body))]
    return "\n".join(lines) + "\n"
