"""A gateway as HAProxy's configuration. All that changes without a reload is in the routing table.

HAProxy retries a request only as it first sent it, and Lua can edit one only in TCP mode. So `clients` hands each
request to `attempts`, again and again until an answer comes, and there the Lua decides on each attempt. A body that is
larger than a buffer cannot be sent twice: the Lua keeps it, and `again` retries a short request that stands for it.
After a reload, the old worker's `clients` reaches the new worker's `attempts`, so the two share only a header.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._model.gateway import GatewaySettings
from .lua.program import BUFFER, MOST_ATTEMPTS, PROGRAM

OLDEST_VERSION = (2, 4, 18)  # before it, Lua could not wait while a buffer was full
CERTIFICATE, LUA = "tls.pem", "gateway.lua"
# Or glibc would keep what a burst of large requests has freed.
ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": "32768"}
_CLIENTS = 2000
_ATTEMPTS, _AGAIN = "unix@attempts.sock", "unix@again.sock"
_NEVER = "24d"  # the Lua times each attempt
_PROGRAM_HASH = hashlib.sha256(PROGRAM.encode()).hexdigest()


@dataclass(frozen=True)
class Proxy:
    """Everything that the configuration is made from."""

    settings: GatewaySettings
    address: str
    metrics_address: str | None
    certificate_hash: str | None
    user: str | None


_RETRYING = (
    "option http-no-delay",  # a token is passed on as it comes
    "option abortonclose",  # a server stops working for a client that has left
    # A connection must carry one request: past the Lua it is a pipe to a server.
    "option http-server-close",
    "http-reuse never",
    "retry-on conn-failure empty-response",
    f"retries {MOST_ATTEMPTS + 2}",
    f"server attempts {_ATTEMPTS}",
)
_TO_A_SERVER = (
    "mode tcp",
    f"tcp-request inspect-delay {_NEVER}",
    "tcp-request content lua.rest if { var(txn.more) -m found }",
    f"tcp-response inspect-delay {_NEVER}",
    "tcp-response content lua.answer",
    "tcp-response content reject unless { var(txn.begun) -m found }",
    "timeout server-fin 5s",
    "retries 0",
    "server chosen 0.0.0.0:0",
)
_METRICS = (
    "maxconn 400",
    "timeout server 30s",
    "http-request deny unless METH_GET",
    "http-request lua.scrape",
    "http-request use-service lua.metrics unless { var(txn.port) -m found }",
    "http-request set-uri /metrics",
    "http-request set-header host localhost",
    "http-request set-header authorization %[var(txn.bearer)]",
    "http-request set-dst var(txn.host)",
    "http-request set-dst-port var(txn.port)",
    "option http-server-close",
    "server engine 0.0.0.0:0",
)


def _private(socket: str, proxy: Proxy) -> str:
    return f"bind {socket} mode 600" + (f" user {proxy.user}" if proxy.user else "")


def _clients(proxy: Proxy) -> list[str]:
    settings = proxy.settings
    tls = f" ssl crt {CERTIFICATE} ssl-min-ver TLSv1.2 alpn http/1.1" if settings.certificate else ""
    return [
        f"bind {proxy.address}:{settings.port}{tls}",
        f"maxconn {_CLIENTS}",
        "log global",
        # Without %B it would be written before the answer has passed.
        'log-format "%ci:%cp %HM %HP %ST %B %Ta %ts %[var(txn.id),lua.client_ended]"',
        "option disable-h2-upgrade",
        # Or a reload closes idle connections, and a client that is just then sending on one loses its request.
        "option idle-close-on-response",
        "http-request set-var(txn.id) uuid",
        "http-request set-var(txn.bearer) \"req.fhdr(authorization),regsub('^bearer +','',i),sha2(256),hex\"",
        "http-request set-var(txn.api_key) req.fhdr(x-api-key),sha2(256),hex",
        "http-request set-var(txn.hashes) str(:),concat(,txn.bearer,:),concat(,txn.api_key)",
        "http-request set-var(txn.origin) req.fhdr(origin) if { req.fhdr(origin),lua.is_shared -m bool }",
        f"acl large req.hdr_val(content-length) gt {BUFFER}",
        "http-request wait-for-body time 60s if !large || { req.hdr(expect) -m found }",  # which it also answers
        'http-request set-header x-gpufleet "%[var(txn.id)] %[var(txn.hashes)] %[req.body_len]"',
        # With a short answer the request has ended, and the log need not ask the Lua.
        f"http-after-response unset-var(txn.id) if {{ res.hdr_val(content-length) lt {BUFFER // 2} }} {{ status 200 }}",
        "acl shared var(txn.origin) -m found",
        "http-after-response del-header access-control-allow-origin",  # vLLM's own allows any
        "http-after-response set-header access-control-allow-origin %[var(txn.origin)] if shared",
        "http-after-response set-header access-control-expose-headers * if shared",
        "http-after-response add-header vary Origin if shared",
        *_RETRYING,
    ]


def _attempts(proxy: Proxy) -> list[str]:
    return [
        "mode tcp",
        _private(_ATTEMPTS, proxy),
        "log stdout format short daemon emerg",  # nothing, but the format is worked out
        'log-format "%B %[var(txn.attempt),lua.attempt_ended]"',
        f"timeout client {_NEVER}",
        "timeout client-fin 5s",
        "tcp-request inspect-delay 1h",
        "tcp-request content lua.request",
        "acl again var(txn.again) -m found",
        "tcp-request content reject unless again || { var(txn.port) -m found }",
        "tcp-request content set-dst var(txn.host) unless again",
        "tcp-request content set-dst-port var(txn.port) unless again",
        "use_backend detour if again",
        "default_backend servers",
    ]


def _sections(proxy: Proxy) -> Iterator[tuple[str, Sequence[str]]]:
    settings = proxy.settings
    yield (
        "global",
        [
            f"maxconn {4 * _CLIENTS + 500}",  # a request passes up to four listeners; the rest is for health checks
            "no strict-limits",
            "nbthread 1",  # the Lua has one state
            f"tune.bufsize {BUFFER}",
            # Before 2.5 the listeners survive a reload only through this.
            "stats socket unix@worker.sock mode 600 level admin expose-fd listeners",
            *([f"user {proxy.user}"] if proxy.user else []),
            "log stdout format short daemon",
            "tune.lua.forced-yield 2000000000",  # the program takes turns by itself, and so needs no locks
            "tune.lua.session-timeout 0",  # which would add up over a long stream
            f"lua-load {LUA}",
        ],
    )
    yield (
        "defaults",
        [
            "mode http",
            "timeout connect 3s",
            "timeout http-request 60s",
            "timeout http-keep-alive 300s",
            f"timeout client {int(settings.idle_timeout)}s",
            f"timeout server {_NEVER}",
        ],
    )
    yield "listen clients", _clients(proxy)
    yield "frontend attempts", _attempts(proxy)
    yield "backend servers", _TO_A_SERVER
    yield "backend detour", ["mode tcp", f"server again {_AGAIN}"]
    yield "listen again", [_private(_AGAIN, proxy), *_RETRYING]
    if proxy.metrics_address:
        yield "listen metrics", [f"bind {proxy.metrics_address}:{settings.metrics_port}", *_METRICS]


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
