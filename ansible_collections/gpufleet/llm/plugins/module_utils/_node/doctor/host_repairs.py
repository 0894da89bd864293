"""The two repairs that touch every program on the host."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from ..._doctor.repairs import Repair
from ..host import units
from ..host.commands import run, which
from ..host.docker_sdk import Sdk, restart_docker
from ..host.docker_socket import EngineSocket
from ..host.files import read_text, write_atomic
from ..probes.sysfs import sys_path
from .target import Alterable, Json, RepairStep

_DAEMON_FILE = Path("/etc/docker/daemon.json")


def why_not(repair: Repair) -> str | None:
    kinds = {action.kind for action in repair if action.host_wide}
    if kinds and os.geteuid():
        return "Only root can change the host. Use become."
    if "register_runtime" in kinds and not (which("nvidia-ctk") and units.has_systemd()):
        return "Registering the runtime needs nvidia-ctk and systemd."
    return None


def register_runtime(note: Callable[[Json], None]) -> None:
    engine = EngineSocket()
    running = engine.running()
    note({"kind": "runtime", "socket": engine.path, "before": read_text(_DAEMON_FILE), "running": running})
    run("nvidia-ctk", "runtime", "configure", "--runtime=docker")
    restart_docker(engine.path, running)


class RuntimeStep(RepairStep):
    def undo(self) -> None:
        before = self.step["before"]
        if read_text(_DAEMON_FILE) == before and not self.step.get("interrupted"):
            return
        if before is None:
            _DAEMON_FILE.unlink(missing_ok=True)
        else:
            write_atomic(_DAEMON_FILE, before, _DAEMON_FILE.stat().st_mode & 0o777 if _DAEMON_FILE.exists() else 0o644)
        restart_docker(self.step["socket"], self.step["running"])


class StopStep(RepairStep):
    def undo(self) -> None:
        if "socket" not in self.step:
            units.start(self.step["name"])
        elif EngineSocket(self.step["socket"]).inspect(self.step["name"]):
            Sdk(self.step["socket"], optional=True).start(self.step["name"])


def reload_uvm(target: Alterable, note: Callable[[Json], None]) -> None:
    """Leaves the server stopped, since it holds the module. Others that hold it are not ours to stop."""
    target.stop(note)
    if os.path.exists(sys_path("module/nvidia_uvm")):
        run("modprobe", "-r", "nvidia_uvm")
    if which("nvidia-modprobe"):
        run("nvidia-modprobe", "-u", "-c", "0")  # which also makes the device nodes
    else:
        run("modprobe", "nvidia_uvm")
