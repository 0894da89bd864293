"""Monitoring: what a node publishes, and what Prometheus is told of the nodes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .facility import Facility
from .kinds import AbsolutePath, Bind, Network, Verbatim
from .schema import MOST_ITEMS, REQUIRED, Choice, Flag, Integer, ListOf, Number, Record, Text, key
from .server import LOOPBACK

_HOST = r"(?:[A-Za-z0-9_][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:.]+\])"
HOST = Text(rf"{_HOST}|[0-9A-Fa-f]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*", "a host name or an IP address")
ENDPOINT = Text(rf"{_HOST}:[0-9]{{1,5}}", "HOST:PORT")
STATE = Choice("present", "absent")


@dataclass(frozen=True)
class PowerDomain:
    name: str = key(Text(), "Such as site ams, rack r1.", REQUIRED)
    overhead_w: float = key(Number(), "What it draws apart from its nodes' cards and cores.", 0)
    limit_w: float | None = key(Number(), "Its cap, less the margin.")


@dataclass(frozen=True)
class NodePower:
    facility: Facility = key(Record(Facility), "The watts to assume for a card and a core.", Facility())
    domains: tuple[PowerDomain, ...] = key(ListOf(Record(PowerDomain)), "Those that the node is in.", ())


@dataclass(frozen=True)
class Exporter:
    state: str = key(STATE, "Whether the node publishes metrics.", "present")
    bind: str = key(Bind(), "Where the node's metrics listen: loopback, an address, docker or private.", LOOPBACK)
    port: int = key(Integer(1, 65535), "The port of the node's metrics.", 11402)
    allow_from: tuple[str, ...] = key(
        ListOf(Network()), "Only these addresses or networks, and loopback, may read them.", ()
    )
    address: str | None = key(HOST, "The name or address by which Prometheus reaches the node, if not that of bind.")
    interval: int = key(Integer(5, 120), "Seconds from the end of one reading of the node to the next.", 30)
    power: NodePower = key(
        Record(NodePower), "The node's racks and their limits, which the role works out.", NodePower()
    )


@dataclass(frozen=True)
class ScrapedNode:
    name: str = key(Text(), "The node.", REQUIRED)
    endpoint: str = key(ENDPOINT, "Where its own metrics are.", REQUIRED)
    gateways: tuple[str, ...] = key(ListOf(ENDPOINT), "Where those of its gateways are.", ())
    network_id: str | None = key(Text(), "As in its facts.")


@dataclass(frozen=True)
class Prometheus:
    state: str = key(STATE, "absent removes the files, and an installed Prometheus with its data.", "present")
    dir: str = key(AbsolutePath(), "The folder for targets, rules and the dashboard.", "/etc/gpufleet-monitoring")
    install: bool = key(Flag(), "Run a Prometheus for the fleet, and not only write files for your own.", False)
    bind: str = key(Bind(), "Where an installed Prometheus listens: loopback, an address, docker or private.", LOOPBACK)
    port: int = key(Integer(1, 65535), "The port of an installed Prometheus.", 9090)
    retention_days: int = key(Integer(1, 36500), "For how long an installed Prometheus keeps its data.", 15)
    alertmanagers: tuple[str, ...] = key(
        ListOf(ENDPOINT), "Where an installed Prometheus sends alerts, each as HOST:PORT.", ()
    )
    service: str | None = key(
        Text(r"[A-Za-z0-9:_.@-]+", "a unit's name"), "The unit of your own Prometheus, to reload after a change."
    )
    nodes: tuple[ScrapedNode, ...] = key(
        ListOf(Record(ScrapedNode), MOST_ITEMS), "The target that node_metrics has returned for each node.", ()
    )
    keep: tuple[str, ...] = key(
        ListOf(Text(), MOST_ITEMS), "Nodes whose targets stay as they are. While any has one, nothing is removed.", ()
    )
    rules: str = key(Verbatim(), "The text of the rule file.", "groups: []")
    dashboard: str | None = key(Verbatim(), "The text of the dashboard.")

    def faults(self) -> Iterator[tuple[str, str]]:
        if set(self.dir) & set("*?[\\"):
            yield "dir", "Prometheus would read *, ?, [ and \\ in it as a pattern. Choose another."
        if self.install and self.service:
            yield "service", "is for a Prometheus of your own. Give either it or install."
        if self.alertmanagers and not self.install:
            yield "alertmanagers", "needs install. Your own Prometheus has its own."
