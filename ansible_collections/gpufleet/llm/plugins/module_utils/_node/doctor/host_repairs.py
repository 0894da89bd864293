"""The two repairs that touch every program on the host."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ..._doctor.repairs import Repair
from ..._model.errors import GpufleetError
from ..host.commands import run, which
from ..host.files import read_text, write_atomic
from ..host.units import has_systemd
from ..probes.sysfs import sys_path
from .engine import Engine
from .target import Alterable, Change, Json

_DAEMON_FILE = Path("/etc/docker/daemon.json")


def why_not(repair: Repair) -> str | None:
    kinds = {action.kind for action in repair if action.host_wide}
    if kinds and os.geteuid():
        return "Only root can change the host. Use become."
    if "register_runtime" in kinds and not (which("nvidia-ctk") and has_systemd()):
        return "Registering the runtime needs nvidia-ctk and systemd."
    return None


def _restart_docker(socket: str, running: Sequence[str]) -> None:
    run("systemctl", "reset-failed", "docker", check=False)
    run("systemctl", "restart", "docker", timeout=600)
    engine = Engine(socket)
    for container in running:  # Docker itself brings back only those with a restart policy
        with contextlib.suppress(GpufleetError):  # one with --rm is gone
            engine.post(f"/containers/{container}/start")


def register_runtime(note: Callable[[Json], None]) -> None:
    engine = Engine()
    running = [container["Id"] for container in engine.containers(stopped_too=False)]
    note({"kind": "runtime", "socket": engine.path, "before": read_text(_DAEMON_FILE), "running": running})
    run("nvidia-ctk", "runtime", "configure", "--runtime=docker")
    _restart_docker(engine.path, running)


class RuntimeChange(Change):
    def keep(self) -> None:
        """The registration is the repair, so there is nothing to clear away."""

    def undo(self) -> None:
        before = self.step["before"]
        if read_text(_DAEMON_FILE) == before and not self.step.get("interrupted"):
            return
        if before is None:
            _DAEMON_FILE.unlink(missing_ok=True)
        else:
            write_atomic(_DAEMON_FILE, before, _DAEMON_FILE.stat().st_mode & 0o777 if _DAEMON_FILE.exists() else 0o644)
        _restart_docker(self.step["socket"], self.step["running"])


class StopChange(Change):
    def keep(self) -> None:
        """It has been started since."""

    def undo(self) -> None:
        if "socket" not in self.step:
            run("systemctl", "start", "--", self.step["name"], timeout=600)
        elif (engine := Engine(self.step["socket"])).inspect(self.step["name"]):
            engine.post(f"/containers/{self.step['name']}/start")


def reload_uvm(target: Alterable, note: Callable[[Json], None]) -> None:
    """Leaves the server stopped, since it holds the module. Other holders are not ours to stop."""
    target.stop(note)
    if os.path.exists(sys_path("module/nvidia_uvm")):
        run("modprobe", "-r", "nvidia_uvm")
    if which("nvidia-modprobe"):
        run("nvidia-modprobe", "-u", "-c", "0")  # which also makes the device nodes
    else:
        run("modprobe", "nvidia_uvm")
