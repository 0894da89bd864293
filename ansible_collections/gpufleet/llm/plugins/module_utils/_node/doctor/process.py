"""An Ollama that is a process and no more."""

from __future__ import annotations

import grp
import re
from collections.abc import Mapping
from typing import Any

from ..._doctor.repairs import Repair
from ..._model.errors import GpufleetError
from ..._model.facts import NodeSettings
from ..host import procs
from ..machine import Machine
from . import logs
from .target import Json, Target


def service_groups(pid: int | None) -> Json:
    """As a part of the evidence's host."""
    status = dict(re.findall(r"(?m)^(Uid|Gid|Groups):\t(.*)$", procs.read(pid or 0, "status")))
    if len(status) < 3:
        return {}
    names = {str(group.gr_gid): group.gr_name for group in grp.getgrall()}
    held = {names.get(number, number) for number in (status["Gid"].split()[1], *status["Groups"].split())}
    return {"service_groups": sorted(held | ({"root"} if status["Uid"].split()[1] == "0" else set()))}


class ProcessTarget(Target):
    runs_in = "process"

    def __init__(self, pid: int, settings: NodeSettings) -> None:
        super().__init__(str(pid), pid, procs.environment(pid).get(procs.MARKER))
        self.settings = settings

    @property
    def key(self) -> str:
        return f"process:{self.generation or self.name}"

    def log(self, unread: list[str]) -> str:
        if path := logs.output_file(self.pid):
            return logs.read_file(path, unread)
        env = self.env()
        if env is None:
            raise GpufleetError("It is another user's. Use become.")
        # A user's own unit. Whatever else a unit starts inherits the variables, but not the stream.
        stream = env.get("JOURNAL_STREAM", "").partition(":")[2]
        if "INVOCATION_ID" in env and logs.output_name(self.pid) == f"socket:[{stream}]":
            return logs.read_journal(env["INVOCATION_ID"], unread)
        raise GpufleetError("It goes to no file. Start the server as: ollama serve 2>>ollama.log")

    def surroundings(self, host: Mapping[str, Any]) -> tuple[Json, Json]:
        return {}, service_groups(self.pid)

    def refresh(self) -> bool:
        return bool(self.pid and procs.start_time(self.pid))

    def why_not(self, repair: Repair) -> str | None:
        return None if self.managed else "Only whoever started a bare process can start it again."

    def restart(self) -> None:
        machine = Machine(self.name, self.settings, read_only=False)
        known = (entry.good for entry in machine.entries().values() if entry.good)
        revision = next((machine.state.with_secrets(it) for it in known if it.generation == self.generation), None)
        if revision is None:
            raise GpufleetError(f"{machine.state.root} does not know this server. Set gpufleet_state_dir.")
        machine.stop(revision)
        machine.start(revision)
        self.pid = machine.see(revision).pid
        self.name = str(self.pid)


class HiddenContainerTarget(ProcessTarget):
    """In a container of an engine that cannot be asked."""

    runs_in = "docker"
    _WHY = "Its container belongs to an engine that this user cannot ask. Use become, or set DOCKER_HOST."

    def log(self, unread: list[str]) -> str:
        raise GpufleetError(self._WHY)

    def reach(self, listening: tuple[str, int]) -> None:
        return None

    def why_not(self, repair: Repair) -> str:
        return self._WHY
