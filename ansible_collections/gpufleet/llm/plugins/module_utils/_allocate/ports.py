"""The ports of one loopback interface: who holds which, and a port for each server that needs one."""

from __future__ import annotations

import zlib
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from .._model.facts import Node
from .._model.requests import PortRange
from .fit_errors import FitError


class PortRequest(NamedTuple):
    node: str
    ports: PortRange


class PortTable:
    """Hosts of an inventory may share a loopback, and then share one of these."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        held = [(node.name, workload) for node in nodes for workload in node.instances]
        known = {workload.port for __, workload in held}
        self.holders = {port: ["another program"] for node in nodes for port in node.listening if port not in known}
        # Only changes on one host are put in order, so what a server gives up there is of no use to another host.
        self.homes = {it.port: node for node, it in held if it.port and not it.foreign} if len(nodes) > 1 else {}
        self.requested: Counter[PortRequest] = Counter()  # which port each gets is left open as long as can be
        self._requests = 0

    def take(self, port: int, name: str) -> None:
        self.holders.setdefault(port, []).append(name)

    def release(self, port: int, name: str) -> None:
        self.holders[port].remove(name)
        if not self.holders[port]:
            del self.holders[port]

    def request(self, wanted: PortRequest, times: int = 1) -> None:
        self.requested[wanted] += times
        self._requests += times

    def holder(self, node: str, port: int, but: str | None = None) -> str | None:
        if self.homes.get(port, node) != node:
            return f"a server on {self.homes[port]}, which shares its network"
        return next((name for name in self.holders.get(port, ()) if name != but), None)

    def has_one_for(self, wanted: PortRequest) -> bool:
        """Whether this request and all earlier ones can have a port."""
        if len(self.holders) + len(self.homes) + self._requests <= wanted.ports.last - wanted.ports.first:
            return True
        return self.match([(it, "") for it in (*self.requested.elements(), wanted)]) is not None

    def error(self, node: str, ports: PortRange) -> FitError:
        if ports.first < ports.last:
            return FitError(f"no free port in {ports}", f"every port in {ports} is taken on {node}", 0)
        holder = self.holder(node, ports.first) or "another server"
        detail = f"port {ports} on {node} is used by {holder}; give another, or a range"
        return FitError(f"port {ports} taken", detail, 0)

    def match(self, named: Sequence[tuple[PortRequest, str]]) -> list[int] | None:
        """A port for each request; None if there is no way. Starting from its name makes the choice repeatable."""
        given: dict[int, int] = {}
        for at in range(len(named)):
            if not self._augment(named, given, at):
                return None
        return sorted(given, key=given.__getitem__)

    def _augment(self, named: Sequence[tuple[PortRequest, str]], given: dict[int, int], new: int) -> bool:
        """Give one more request a port, along the shortest chain of others that can make way."""
        came_from: dict[int, int | None] = {}
        queue: deque[tuple[int, int | None]] = deque([(new, None)])
        searched = set()
        while queue:
            at, own = queue.popleft()
            (node, ports), name = named[at]
            if (node, ports) in searched:
                continue
            searched.add((node, ports))
            size, start = ports.last - ports.first + 1, zlib.crc32(name.encode()) if name else len(given)
            for port in (ports.first + (start + step) % size for step in range(size)):
                if port in came_from or self.holder(node, port):
                    continue
                came_from[port] = own
                if port in given:
                    queue.append((given[port], port))
                    continue
                end: int | None = port
                while end is not None:
                    previous = came_from[end]
                    given[end] = new if previous is None else given[previous]
                    end = previous
                return True
        return False
