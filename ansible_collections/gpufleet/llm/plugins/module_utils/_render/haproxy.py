"""A gateway as HAProxy's configuration, and the commands that change its servers while it runs.

Each model has a backend with spare slots, so that servers come and go without a reload. A reload closes idle
connections, and a client that is just then sending on one loses its request.
"""

from __future__ import annotations

import csv
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._model.gateway import GatewaySettings, Route
from .._model.revision import host_port

OLDEST_VERSION = (2, 4)  # for json_query and wait-for-body
CERTIFICATE = "tls.pem"
ANY_OLLAMA = "any_ollama"
# What only runs a model. Every other route of the three engines is closed, also those of later releases.
INFERENCE_PATHS = (
    *("/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/responses", "/v1/messages"),
    *("/v1/rerank", "/v1/score", "/api/chat", "/api/generate", "/api/embed", "/api/embeddings"),
)
_HEADROOM = 64 * 1024  # of a buffer, for the headers


@dataclass(frozen=True)
class Proxy:
    """Everything that the configuration is made from."""

    settings: GatewaySettings
    address: str
    token_hashes: Sequence[str]
    routes: Sequence[Route]
    slots: int  # in each backend
    certificate_hash: str | None
    user: str | None
    logs: bool


class ServerSlot(NamedTuple):
    backend: str
    name: str
    address: str
    enabled: bool
    requests: int


def token_hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest().upper()


def _plain_name(model: str) -> str:
    return model.lower().removesuffix(":latest")


def _backend_name(model: str) -> str:
    readable = "".join(it if it.isascii() and it.isalnum() else "_" for it in model)[-40:]
    return f"{readable}_{hashlib.sha256(model.encode()).hexdigest()[:8]}"


def _models(routes: Sequence[Route]) -> dict[str, str]:
    """Each model as it is matched, and as it is written."""
    return dict(sorted((_plain_name(model), model) for route in routes for model in route.models))


def backends(routes: Sequence[Route], *, management: bool) -> dict[str, list[Route]]:
    found = defaultdict(list)
    for route in routes:
        for model in dict.fromkeys(map(_plain_name, route.models)):
            found[_backend_name(model)].append(route)
        if management and route.engine == "ollama":
            found[ANY_OLLAMA].append(route)
    return dict(sorted(found.items()))


def slots_for(routes: Sequence[Route], had: int) -> int:
    """Room for every server's successor, in large steps, and never less than before."""
    most = max(map(len, backends(routes, management=True).values()), default=0)
    return had if had >= max(most + 1, 8) else max(4 * most, 8)


def _addresses(routes: Sequence[Route]) -> list[str]:
    return list(dict.fromkeys(host_port(it.address, it.port) for it in routes if not it.draining))


def _quoted(text: str) -> str:
    """Every byte that is not plainly harmless is escaped."""
    return "".join(
        chr(it) if (chr(it).isalnum() and it < 128) or it in b"_-.:/" else f"\\x{it:02x}" for it in text.encode()
    )


def _refusal(status: int, code: str, message: str) -> str:
    body = json.dumps({"error": {"message": message, "type": "gateway_error", "code": code}})
    return f"status {status} content-type application/json string '{body}'"


def _frontend(proxy: Proxy) -> Iterator[str]:
    settings, models = proxy.settings, _models(proxy.routes)
    tls = f" ssl crt {CERTIFICATE} ssl-min-ver TLSv1.2 alpn http/1.1" if settings.certificate else ""
    yield f"bind {proxy.address}:{settings.port}{tls}"
    yield f"acl inference path {' '.join(INFERENCE_PATHS)}"
    if proxy.token_hashes:
        bearer = "req.fhdr(authorization),regsub('^bearer +','',i),sha2(256),hex"
        yield from (f'acl token "{bearer}" -m str {it}' for it in proxy.token_hashes)
        refusal = _refusal(401, "invalid_api_key", "Send a valid token as Authorization: Bearer TOKEN.")
        yield f"http-request return {refusal} hdr WWW-Authenticate Bearer unless token"
    listed = [{"id": it, "object": "model", "created": 0, "owned_by": settings.owner} for it in models.values()]
    listing = f"status 200 content-type application/json string '{json.dumps({'object': 'list', 'data': listed})}'"
    yield f"http-request return {listing} if METH_GET {{ path /v1/models }}"
    if not settings.management:
        refusal = _refusal(403, "route_closed", "This gateway passes on inference only.")
        yield f"http-request return {refusal} unless inference METH_POST"
    too_large = _refusal(413, "request_too_large", f"The limit is {settings.max_request} MiB.")
    yield f"acl too_large req.hdr_val(content-length) gt {settings.max_request << 20}"
    yield f"http-request return {too_large} if inference too_large"
    yield "http-request wait-for-body time 60s"
    yield "http-request set-var(txn.model) \"req.body,json_query('\\$.model'),lower,regsub(':latest\\$','')\""
    yield from (f"acl known var(txn.model) -m str {_quoted(it)}" for it in models)
    unknown = _refusal(404, "model_not_found", "No server has the model that the request names. See /v1/models.")
    if settings.management and ANY_OLLAMA in backends(proxy.routes, management=True):
        yield (
            f"http-request return {unknown} if inference !known"
            if models
            else f"http-request return {unknown} if inference"
        )
        yield f"default_backend {ANY_OLLAMA}"
    else:
        yield f"http-request return {unknown}" + (" unless known" if models else "")
    yield "http-request del-header Authorization"
    # On loopback Ollama refuses any other name.
    yield "http-request set-header Host localhost"
    yield from (f"use_backend {_backend_name(it)} if {{ var(txn.model) -m str {_quoted(it)} }}" for it in models)


def _backend(routes: Sequence[Route], slots: int, *, filled: bool) -> Iterator[str]:
    ollamas = {route.engine == "ollama" for route in routes}
    health = "/v1/models" if len(ollamas) > 1 else "/api/version" if True in ollamas else "/health"
    api_key = min((route.api_key for route in routes if route.api_key), default=None)
    bearer = api_key and _quoted(f"Bearer {api_key}".replace("%", "%%"))
    yield "option httpchk"
    yield f"http-check send meth GET uri {health} ver HTTP/1.1 hdr Host localhost" + (
        f" hdr Authorization {bearer}" if bearer else ""
    )
    if bearer:
        yield f"http-request set-header Authorization {bearer}"
    addresses = _addresses(routes) if filled else []
    yield from (f"server s{at} {address}" for at, address in enumerate(addresses))
    yield from (f"server s{at} 127.0.0.1:1 disabled" for at in range(len(addresses), slots))


def _sections(proxy: Proxy, *, filled: bool) -> Iterator[tuple[str, Sequence[str]]]:
    settings = proxy.settings
    yield (
        "global",
        [
            "maxconn 2000",
            "no strict-limits",
            f"tune.bufsize {(settings.max_request << 20) + _HEADROOM}",
            # Before 2.5 the listeners survive a reload only through this.
            "stats socket unix@worker.sock mode 600 level admin expose-fd listeners",
            *([f"user {proxy.user}"] if proxy.user else []),
            *(["log stdout format short daemon"] if proxy.logs else []),
        ],
    )
    yield (
        "defaults",
        [
            "mode http",
            *(["log global"] if proxy.logs else []),
            "balance leastconn",
            "option http-no-delay",  # a token is passed on as it comes
            "option http-server-close",
            "option redispatch 1",
            "retries 3",
            "timeout connect 3s",
            "timeout check 10s",
            "timeout http-request 60s",
            "timeout http-keep-alive 300s",
            f"timeout client {int(settings.idle_timeout)}s",
            f"timeout server {int(settings.idle_timeout)}s",
            f"http-error {_refusal(503, 'no_server', 'No server of this model is up. Try again.')}",
            # Engines log every check, so a healthy server is asked seldom; a refused connection counts at once.
            "default-server check inter 10s fastinter 1s downinter 1s rise 1 fall 2 observe layer4 error-limit 1",
        ],
    )
    yield "frontend clients", [*(["option httplog"] if proxy.logs else []), *_frontend(proxy)]
    for name, routes in backends(proxy.routes, management=settings.management).items():
        yield f"backend {name}", list(_backend(routes, proxy.slots, filled=filled))


def outline(proxy: Proxy) -> str:
    """Equal for two proxies that differ only in their servers."""
    text = json.dumps([list(_sections(proxy, filled=False)), proxy.certificate_hash])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def configuration(proxy: Proxy) -> str:
    lines = ["# Written by gpufleet, which will overwrite any change."]
    for title, body in _sections(proxy, filled=True):
        described = [f"description {outline(proxy)}"] if title == "global" else []
        lines += [title, *(f"    {line}" for line in (*described, *body))]
    return "\n".join(lines) + "\n"


def parse_slots(stat: str) -> list[ServerSlot]:
    """From the answer to `show stat`."""
    rows = csv.DictReader(line for line in stat.removeprefix("# ").splitlines() if line)
    return [
        ServerSlot(
            row["pxname"], row["svname"], row["addr"], not row["status"].startswith("MAINT"), int(row["scur"] or 0)
        )
        for row in rows
        if row.get("type") == "2"
    ]


def commands(proxy: Proxy, slots: Sequence[ServerSlot]) -> list[str] | None:
    """What makes the running backends those of the proxy, new servers first. None if there are too few slots."""
    by_backend: Mapping[str, list[ServerSlot]] = defaultdict(list)
    for slot in slots:
        by_backend[slot.backend].append(slot)
    adding, removing = [], []
    for name, routes in backends(proxy.routes, management=proxy.settings.management).items():
        wanted, here = _addresses(routes), by_backend[name]
        missing = [it for it in wanted if not any(slot.enabled and slot.address == it for slot in here)]
        spare = [slot for slot in here if not slot.enabled and not slot.requests]
        if len(missing) > len(spare):
            return None
        for address, slot in zip(missing, spare):
            host, __, port = address.rpartition(":")
            steps = (f"addr {host.strip('[]')} port {port}", "state ready", "health up")
            adding += [f"set server {name}/{slot.name} {step}" for step in steps]
        removing += [
            f"set server {name}/{it.name} state maint" for it in here if it.enabled and it.address not in wanted
        ]
    return adding + removing
