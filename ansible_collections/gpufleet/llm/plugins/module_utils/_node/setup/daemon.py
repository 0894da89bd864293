"""Changing Docker's settings so that a failure leaves the old files and a running engine."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from ..._model.errors import GpufleetError
from ..._setup.docker import DAEMON_PATH, DaemonSettings, changed_keys, parse_daemon
from ..._setup.options import CommonOptions
from ..host import units
from ..host.commands import run
from ..host.docker_sdk import UNIT, restart_docker
from ..host.docker_socket import DOCKER_SOCKET, EngineSocket
from ..host.files import make_folder, read_text, write_atomic
from .job import Job

# The files as they were, until the engine runs on the new ones: a run that is killed leaves it for the next.
_JOURNAL = Path("/etc/docker/.gpufleet-before.json")
Files = Mapping[str, "bytes | None"]


def _running() -> list[str] | None:
    """In the node's own engine, whatever context or DOCKER_HOST root has. None if it does not say."""
    with contextlib.suppress(GpufleetError):
        return EngineSocket(DOCKER_SOCKET).running() if units.is_active(UNIT) else []
    return None


def _read(path: str) -> bytes | None:
    return Path(path).read_bytes() if os.path.exists(path) else None


def _put(files: Files) -> None:
    for name, content in files.items():
        path = Path(name).resolve()  # a link stays a link
        if content is None:
            path.unlink(missing_ok=True)
        elif path.exists():
            was = path.stat()
            write_atomic(path, content, was.st_mode & 0o777)
            os.chown(path, was.st_uid, was.st_gid)
        else:
            make_folder(path.parent)
            write_atomic(path, content, 0o600)  # either file may hold a proxy's password
    if set(files) != {DAEMON_PATH}:
        units.reload()


def _validate(content: bytes) -> None:
    if "--validate" in run("dockerd", "--help", check=False):  # since 23.0
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            file.write(content)
            file.flush()
            try:
                run("dockerd", "--validate", "--config-file", file.name)
            except GpufleetError as error:
                raise GpufleetError(
                    f"Docker refuses the new settings, and {DAEMON_PATH} is as it was. {error}"
                ) from None


class DaemonChange:
    """Refuses as it is made, so that a role can do that before its first change."""

    def __init__(
        self,
        job: Job,
        common: CommonOptions,
        change: Callable[[DaemonSettings], DaemonSettings],
        drop_ins: Files | None = None,
        restart_anyway: bool = False,
    ) -> None:
        self.job = job
        journal = json.loads(read_text(_JOURNAL) or "{}")
        now = parse_daemon(_read(DAEMON_PATH))
        wanted = change(now)
        self.keys = list(changed_keys(now, wanted))
        self.files = {path: content for path, content in (drop_ins or {}).items() if _read(path) != content}
        if self.keys:
            self.files[DAEMON_PATH] = (json.dumps(wanted, indent=2, ensure_ascii=False) + "\n").encode()
        self.before = {path: _read(path) for path in (*self.files, *([DAEMON_PATH] if restart_anyway else []))}
        self.before.update(
            {path: None if old is None else base64.b64decode(old) for path, old in journal.get("files", {}).items()}
        )
        running = _running() if self.before else []
        self.containers = list(dict.fromkeys([*journal.get("containers", ()), *(running or ())]))
        # Containers go on serving under an engine that is slow or hangs.
        if running != [] and not (now.get("live-restore") and wanted.get("live-restore")):
            job.disruptive = True
            if not common.restart_docker and not journal:
                what = f"{len(running)} running container(s)" if running else "any containers, which it does not list"
                raise GpufleetError(
                    f"Changing {', '.join(self.keys or self.before)} restarts Docker, and with it "
                    f"{what}. Set gpufleet_restart_docker: true, or stop them first."
                )

    def apply(self) -> None:
        what = [
            f"{path} ({', '.join(self.keys)})" if path == DAEMON_PATH and self.keys else path for path in self.before
        ]
        if not self.before or not self.job.will(f"change {' and '.join(what)}, and restart Docker"):
            return
        try:
            if content := self.files.get(DAEMON_PATH):
                _validate(content)
            self._switch()
        except GpufleetError:
            self.job.changes.pop()
            raise

    def _switch(self) -> None:
        kept = {path: old if old is None else base64.b64encode(old).decode() for path, old in self.before.items()}
        make_folder(_JOURNAL.parent)
        write_atomic(_JOURNAL, json.dumps({"files": kept, "containers": self.containers}))
        try:
            _put(self.files)
            restart_docker(DOCKER_SOCKET, self.containers)
        except (GpufleetError, OSError) as error:
            _put(self.before)
            try:
                restart_docker(DOCKER_SOCKET, self.containers)
            except GpufleetError as again:
                raise GpufleetError(f"The old settings are back, but with them too {again}") from None
            finally:
                _JOURNAL.unlink()
            raise GpufleetError(f"With the new settings {error}\nThe old ones are back, and Docker runs.") from None
        _JOURNAL.unlink()
