"""A gateway as HAProxy's configuration, and the commands that change its servers while it runs.

Each model has a backend with spare slots, so that servers come and go without a reload. A reload closes idle
connections, and a client that is just then sending on one loses its request.

HAProxy sets a header before it chooses a server. So a model whose servers can have an api_key has several backends,
its lanes, each for the servers of one key. The keys are in a map, which also changes without a reload.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._model.gateway import GatewaySettings, Route
from .._model.revision import host_port

OLDEST_VERSION = (2, 4)  # for json_query and wait-for-body
CERTIFICATE = "tls.pem"
KEYS = "keys.map"
ANY_OLLAMA = "any_ollama"
# What only runs a model. Every other route of the three engines is closed, also those of later releases.
INFERENCE_PATHS = (
    *("/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/responses", "/v1/messages"),
    *("/v1/rerank", "/v1/score", "/api/chat", "/api/generate", "/api/embed", "/api/embeddings"),
)
_HEADROOM = 64 * 1024  # of a buffer, for the headers


Lanes = Mapping[str, Sequence[str]]  # by model, a hash of each lane's key; empty for one that never had any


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
    lanes: Lanes = field(default_factory=dict)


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


def _by_model(routes: Sequence[Route]) -> dict[str, list[Route]]:
    found = defaultdict(list)
    for route in routes:
        for model in dict.fromkeys(map(_plain_name, route.models)):
            found[model].append(route)
    return found


def _lane_of(route: Route) -> str:
    return token_hash(route.api_key or "")[:16]


def lanes_for(routes: Sequence[Route], before: Sequence[Route], had: Lanes) -> dict[str, tuple[str, ...]]:
    """A key keeps its lane. Lanes are added in large steps, since that takes a reload.

    A model that an earlier release has set up gets lanes only when it has a second key.
    """
    lanes, earlier = {}, _by_model(before)
    for model, here in sorted(_by_model(routes).items()):
        wanted = set(map(_lane_of, here))
        busy, is_new = wanted.union(map(_lane_of, earlier.get(model, ()))), model not in earlier
        if model in had or len(busy) > 1 or (is_new and any(it.engine != "ollama" for it in here)):
            keys = list(had.get(model, ()))
            if len(keys) < len(busy):
                keys += [""] * (max(4, 2 * len(busy)) - len(keys))
            for key in sorted(wanted.difference(keys)):
                keys[next(at for at, it in enumerate(keys) if it not in busy)] = key
            lanes[model] = tuple(keys)
    return lanes


def _lane_names(proxy: Proxy, model: str) -> list[str]:
    return [f"{_backend_name(model)}_{at}" for at in range(len(proxy.lanes.get(model, ())))]


def backends(proxy: Proxy) -> dict[str, list[Route]]:
    found = {}
    for model, here in _by_model(proxy.routes).items():
        lanes = zip(_lane_names(proxy, model), proxy.lanes.get(model, ()))
        found.update(
            {name: [it for it in here if _lane_of(it) == key] for name, key in lanes} or {_backend_name(model): here}
        )
    if proxy.settings.management and (ollamas := [it for it in proxy.routes if it.engine == "ollama"]):
        found[ANY_OLLAMA] = ollamas
    return dict(sorted(found.items()))


def slots_for(routes: Sequence[Route], had: int) -> int:
    """Room for every server's successor, in large steps, and never less than before."""
    most = max([sum(it.engine == "ollama" for it in routes), *map(len, _by_model(routes).values())])
    return had if had >= max(most + 1, 8) else max(4 * most, 8)


def _header(api_key: str | None) -> str:
    return base64.b64encode(f"Bearer {api_key or 'none'}".encode()).decode()


def _entries(proxy: Proxy) -> dict[str, str | None]:
    """By lane, its Authorization header in base64, or None while it has no servers; by model, a lane that is open."""
    routes, entries = backends(proxy), {}
    for model in proxy.lanes:
        lanes = _lane_names(proxy, model)
        entries.update({it: _header(routes[it][0].api_key) if routes[it] else None for it in lanes})
        entries[_backend_name(model)] = max(lanes, key=lambda it: len(_addresses(routes[it])))
    return entries


def key_map(proxy: Proxy) -> str:
    return "".join(f"{name} {value or _header(None)}\n" for name, value in _entries(proxy).items())


def parse_keys(shown: str) -> dict[str, str]:
    """From the answer to `show map`."""
    return {words[1]: words[2] for words in map(str.split, shown.splitlines()) if len(words) == 3}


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
    if settings.management and ANY_OLLAMA in backends(proxy):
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
    wanted = {model: f"{{ var(txn.model) -m str {_quoted(model)} }}" for model in models}
    lanes = {model: _lane_names(proxy, model) for model in models}
    for model in proxy.lanes:
        # One of its servers that are up is drawn, and txn.upN counts those of the lanes up to N.
        for at, lane in enumerate(lanes[model]):
            earlier = f",add(txn.up{at - 1})" if at else ""
            yield f"http-request set-var(txn.up{at}) nbsrv({lane}){earlier} if {wanted[model]}"
        yield f"http-request set-var(txn.drawn) rand,mod(txn.up{len(lanes[model]) - 1}) if {wanted[model]}"
    for model in proxy.lanes:
        # A worker from before a reload counts no server as up, and still has requests to pass on.
        is_none_up = f"{{ var(txn.up{len(lanes[model]) - 1}) -m int eq 0 }}"
        yield f"use_backend %[str({_backend_name(model)}),map({KEYS})] if {wanted[model]} {is_none_up}"
    for model in models:
        *first, last = lanes[model] or [_backend_name(model)]
        for at, lane in enumerate(first):
            yield f"use_backend {lane} if {wanted[model]} {{ var(txn.drawn),sub(txn.up{at}) -m int lt 0 }}"
        yield f"use_backend {last} if {wanted[model]}"


def _servers(routes: Sequence[Route], slots: int, *, filled: bool) -> Iterator[str]:
    addresses = _addresses(routes) if filled else []
    yield from (f"server s{at} {address}" for at, address in enumerate(addresses))
    yield from (f"server s{at} 127.0.0.1:1 disabled" for at in range(len(addresses), slots))


def _lane(name: str, of_model: Sequence[Route]) -> Iterator[str]:
    # Ollama has no /health. A server that refuses to list its models without the key is up.
    health = "/v1/models" if any(it.engine == "ollama" for it in of_model) else "/health"
    yield "option httpchk"
    yield f"http-check send meth GET uri {health} ver HTTP/1.1 hdr Host localhost"
    yield "http-check expect status 200,401"
    yield f"http-request set-header Authorization %[str({name}),map({KEYS}),b64dec]"


def _backend(routes: Sequence[Route]) -> Iterator[str]:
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
    of_lane = {lane: here for model, here in _by_model(proxy.routes).items() for lane in _lane_names(proxy, model)}
    for name, routes in backends(proxy).items():
        head = _lane(name, of_lane[name]) if name in of_lane else _backend(routes)
        yield f"backend {name}", [*head, *_servers(routes, proxy.slots, filled=filled)]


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


def commands(proxy: Proxy, slots: Sequence[ServerSlot], keys: Mapping[str, str]) -> list[str] | None:
    """What makes the running backends those of the proxy, new servers first. None if there are too few slots."""
    by_backend: Mapping[str, list[ServerSlot]] = defaultdict(list)
    for slot in slots:
        by_backend[slot.backend].append(slot)
    adding = [f"set map {KEYS} {name} {it}" for name, it in _entries(proxy).items() if it and it != keys.get(name)]
    removing = []
    for name, routes in backends(proxy).items():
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
