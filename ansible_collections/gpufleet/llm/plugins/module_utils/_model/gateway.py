"""A gateway in front of a fleet: its settings, and the servers that it routes to."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .kinds import NAME, AbsolutePath, Bind, Size, Verbatim
from .requests import MODEL_NAME
from .schema import (
    MOST_ITEMS,
    REQUIRED,
    Choice,
    Faults,
    Flag,
    Integer,
    InvalidError,
    ListOf,
    Number,
    Record,
    Text,
    describe,
    key,
)
from .server import LOOPBACK, SERVER_NAME

SHORTEST_TOKEN = 16
LARGEST_REQUEST_MIB = 128


class Address(Text):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        try:
            return str(ipaddress.ip_address(super().read(value, path, faults).partition("%")[0]))
        except ValueError:
            raise InvalidError(f"expected an IP address, got {describe(value)}.") from None


class Token(Verbatim):
    """One that is read from a file usually ends with a line break."""

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        text = super().read(value, path, faults).strip().lstrip("\ufeff")
        if not re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},512}}", text):
            raise InvalidError(f"a token has {SHORTEST_TOKEN} to 512 printable ASCII characters, and no spaces.")
        return text


@dataclass(frozen=True)
class Route:
    name: str = key(SERVER_NAME, "The server.", REQUIRED)
    node: str = key(Text(), "Its node.", REQUIRED)
    address: str = key(Address(), "Its address, as the gateway reaches it.", REQUIRED)
    port: int = key(Integer(1, 65535), "Its port.", REQUIRED)
    engine: str = key(Choice("ollama", "vllm", "sglang"), "Its engine.", "ollama")
    models: tuple[str, ...] = key(ListOf(MODEL_NAME), "The models that it serves.", ())
    draining: bool = key(Flag(), "It gets no new requests.", False)
    api_key: str | None = key(Verbatim(), "The key that it asks for.", secret=True)
    fingerprint: str | None = key(Text(), "Instead of api_key, the fingerprint of one that the gateway has.")


ROUTES = ListOf(Record(Route), MOST_ITEMS)


@dataclass(frozen=True)
class GatewaySettings:
    owner: str = key(NAME, "The name of the fleet that it stands in front of.", REQUIRED)
    state: str = key(Choice("present", "absent"), "Whether it runs.", "present")
    bind: str = key(Bind(), "Where it listens: loopback, an address, docker or private.", LOOPBACK)
    port: int = key(Integer(1, 65535), "Its port.", 11400)
    tokens: tuple[str, ...] = key(
        ListOf(Token()), "The bearer tokens that it accepts; none lets anyone in.", (), secret=True
    )
    certificate: str | None = key(AbsolutePath(), "A PEM certificate chain on the node. With one, it speaks only TLS.")
    certificate_key: str | None = key(AbsolutePath(), "The chain's private key, unless that is in the same file.")
    management: bool = key(Flag(), "Also pass on the routes that pull, copy, delete and inspect models.", False)
    max_request: int = key(Size(), "The largest request. It is read whole to find its model.", 16)
    idle_timeout: float = key(Number(1, 86400), "Seconds that a client or a server may stay silent.", 900)
    drain_timeout: float = key(Number(0, 86400), "Seconds that a change waits for a server's requests to end.", 600)

    def faults(self) -> Iterator[tuple[str, str]]:
        if self.certificate_key and not self.certificate:
            yield "certificate_key", "needs certificate."
        if not 1 <= self.max_request <= LARGEST_REQUEST_MIB:
            yield "max_request", f"expected a size from 1 MiB to {LARGEST_REQUEST_MIB} MiB."


@dataclass(frozen=True)
class Gateway:
    """As a node's facts show it."""

    owner: str = key(Text(), "The fleet that it stands in front of.", REQUIRED)
    url: str | None = key(Text(), "Its address.")
    routes: tuple[Route, ...] = key(ListOf(Record(Route, lenient=True), MOST_ITEMS), "Where it sends requests.", ())
    drift: str | None = key(Text(), "How the running HAProxy differs from this.")
