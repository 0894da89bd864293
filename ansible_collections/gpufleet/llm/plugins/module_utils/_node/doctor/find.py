"""Finding every running Ollama on the node, and what runs it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from ..._model.errors import GpufleetError
from ..._model.facts import NodeSettings
from ..host import procs
from ..host.docker_socket import EngineSocket, all_sockets
from ..host.units import has_systemd
from .container import ContainerTarget
from .process import HiddenContainerTarget, ProcessTarget
from .target import Target
from .unit import UnitTarget, describe


def serves(argv: Sequence[str]) -> bool:
    """`ollama serve` or its alias, also as a script's interpreter shows it."""
    pairs = zip(argv[:2], argv[1:3])
    return any("ollama" in os.path.basename(program) and word in ("serve", "start") for program, word in pairs)


def _servers() -> list[int]:
    # The kernel's name for it tells the server from `sudo ollama serve`.
    named = (pid for pid in procs.pids() if "ollama" in procs.read(pid, "comm"))
    found = [pid for pid in named if serves(procs.read(pid, "cmdline").split("\0"))]
    return sorted(pid for pid in found if procs.parent(pid) not in found)


def _container_of(pid: int) -> str | None:
    ids = re.findall(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])", procs.read(pid, "cgroup"))
    return ids[-1] if ids else None


def _unit_of(pid: int) -> UnitTarget | None:
    found = re.search(r"(?m)^\d+:(?:name=systemd)?:(?:/[^/\n]+\.slice)*/([^/\n]+\.service)$", procs.read(pid, "cgroup"))
    if not found or not has_systemd():
        return None
    shown = describe(found[1])
    # What cron or a CI runner has started is in their unit, which is not Ollama's to restart.
    own = shown.get("MainPID") == str(pid) or "ollama" in found[1]
    return UnitTarget(found[1], pid, shown) if own else None


def _containers(socket: str, pids: dict[str | None, int]) -> Iterator[ContainerTarget]:
    engine = EngineSocket(socket)
    for summary in engine.containers(stopped_too=False):
        # By its command too, since /proc may hide other users' processes.
        ours = summary["Id"] in pids or serves((summary.get("Command") or "").split())
        if ours and (inspected := engine.inspect(summary["Id"])):
            yield ContainerTarget(engine, inspected, pids.get(summary["Id"]))


def find(settings: NodeSettings, warnings: list[str]) -> list[Target]:
    inside = {pid: _container_of(pid) for pid in _servers()}
    containers: list[ContainerTarget] = []
    for socket in all_sockets():
        try:
            containers += _containers(socket, {container: pid for pid, container in inside.items()})
        except GpufleetError as error:
            warnings.append(f"Containers were not read. {error}")
    known, here = {it.inspected["Id"] for it in containers}, _container_of(os.getpid())
    targets: list[Target] = [*containers]
    for pid, container in inside.items():
        if container in (None, here) and container not in known:
            targets.append(_unit_of(pid) or ProcessTarget(pid, settings))
        elif container not in known:
            targets.append(HiddenContainerTarget(pid, settings))
    return sorted({target.key: target for target in targets}.values(), key=lambda target: target.key)
