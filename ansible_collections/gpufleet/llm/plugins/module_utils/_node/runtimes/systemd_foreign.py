"""Services that are not this state folder's: what they hold, and taking one over."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from ..._engines.registry import ENGINES
from ..._model.cards import Gpu
from ..._model.facts import Workload
from ..._render.container_reading import cards_in_environment
from ..host import procs, units
from ..host.files import read_text
from ..host.network import ports_of
from ..ledger import Takeover
from .base import Foreign

_CGROUP_ROOTS = (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/systemd"))  # version 2, version 1


def _as_foreign(unit: str, pids: Sequence[int], gpus: Sequence[Gpu]) -> Foreign:
    # Only what systemd itself started speaks for the unit: a login shell under sshd does not.
    main = {pid: procs.environment(pid) for pid in pids if procs.parent(pid) == 1}
    if not unit.startswith("gpufleet-"):
        main = {pid: env for pid, env in main.items() if procs.MARKER not in env}
    cards = [binding for env in main.values() for binding in cards_in_environment(env, gpus)]
    commands = [procs.read(pid, "cmdline") for pid in main]
    serves = any(engine.program in command for command in commands for engine in ENGINES.values() if engine.program)
    usual = [engine.port for engine in ENGINES.values()]
    ports = (ports_of(main) or ports_of(pids)) if serves or cards else []
    port = min(ports, key=lambda port: (port not in usual, port), default=None)
    workload = Workload(unit, foreign=True, devices=tuple(dict.fromkeys(cards)), port=port, runtime="systemd")
    return Foreign(workload, f"/{unit}")


def running_services(gpus: Sequence[Gpu], ours: Collection[str]) -> list[Foreign]:
    root = next((it for it in _CGROUP_ROOTS if (it / "system.slice").is_dir()), _CGROUP_ROOTS[0]) / "system.slice"
    services = (it for it in (*root.glob("*.service"), *root.glob("*.slice/*.service")) if it.name not in ours)
    members = {it.name: list(map(int, (read_text(it / "cgroup.procs") or "").split())) for it in services}
    return [_as_foreign(unit, pids, gpus) for unit, pids in sorted(members.items()) if pids]


def find(name: str) -> Takeover | None:
    unit = name if name.endswith(".service") else f"{name}.service"
    (found,) = units.show([unit], "LoadState", "ActiveState", "UnitFileState")
    if found["LoadState"] != "loaded":
        return None
    running = found["ActiveState"] in ("active", "activating", "reloading")
    return Takeover("systemd", unit, running, "enabled" if found["UnitFileState"] == "enabled" else None)
