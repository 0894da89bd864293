"""The watchdog: one check, and the timer that repeats it."""

# The core also runs without Ansible.
# pylint: disable=ansible-bad-function
from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from pathlib import Path

from ..._doctor.requests import RepairRequest, Watch, Watchdog
from ..._doctor.watch import metrics
from ..._model.errors import GpufleetError
from ..._model.facts import NodeSettings
from ..._model.schema import keys_of, plain
from ..._render.unit import command_line
from ..bundle import install_bundle
from ..converge.proposal import explain
from ..host import units
from ..host.files import make_folder, read_text, remove_tree, write_atomic
from .records import Records
from .run import Run
from .target import Json

_HOME = Path("/usr/local/lib/gpufleet-watchdog")
_CORE, _REQUEST = _HOME / "core.zip", _HOME / "request.json"
_SERVICE, _TIMER = "gpufleet-watchdog.service", "gpufleet-watchdog.timer"
_SERVICE_TEXT = """\
[Unit]
Description=Check that Ollama is on the GPU, and repair it

[Service]
Type=oneshot
ExecStart={command}
StandardInput=file:{request}
StandardOutput=null
StandardError=journal
SyslogIdentifier=gpufleet-watchdog
TimeoutStartSec=2h
# A server that it has restarted outlives it.
KillMode=process
"""
_TIMER_TEXT = """\
[Unit]
Description=Check from time to time that Ollama is on the GPU

[Timer]
OnActiveSec={interval}
OnUnitInactiveSec={interval}
AccuracySec=5

[Install]
WantedBy=timers.target
"""


def check_once(settings: NodeSettings, watch: Watch, *, check: bool) -> Json:
    request = RepairRequest(name=watch.name, allow_host_wide=watch.allow_host_wide, ready_timeout=watch.ready_timeout)
    try:
        answer = Run(settings, check=check).remediate(request, watch)
    except (GpufleetError, OSError) as error:
        answer = {"servers": [], "report": [], "warnings": [], "errors": [explain(error)]}
    well = all(server["outcome"] == "healthy" for server in answer["servers"])
    for line in (*(() if well else answer["report"]), *answer["warnings"], *answer["errors"]):
        print(line, file=sys.stderr)  # the journal
    if not check:
        path = Path(watch.metrics_file)
        make_folder(path.parent)
        write_atomic(path, metrics(answer["servers"], len(answer["errors"]), time.time()), 0o644)
    return answer


def _files(settings: NodeSettings, watchdog: Watchdog) -> dict[Path, str]:
    args = {name: value for name, value in plain(watchdog, full=True).items() if name in keys_of(Watch)}
    own = NodeSettings(state_dir=settings.state_dir, gpus=settings.gpus)
    command = command_line([sys.executable, "-I", str(_CORE)])
    return {
        _REQUEST: json.dumps({"op": "watch", "settings": plain(own), "args": args}) + "\n",
        units.path_of(_SERVICE): _SERVICE_TEXT.format(command=command, request=_REQUEST),
        units.path_of(_TIMER): _TIMER_TEXT.format(interval=watchdog.interval),
    }


def _installed_metrics() -> Path | None:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return Path(json.loads(read_text(_REQUEST) or "")["args"]["metrics_file"])
    return None


def _timer_runs() -> bool:
    return units.is_wanted(_TIMER) and units.is_active(_TIMER)


def _install(files: dict[Path, str], stale: Path | None, *, restart: bool) -> None:
    install_bundle(_CORE)
    for path, text in files.items():
        write_atomic(path, text, 0o644)
    if stale:
        stale.unlink(missing_ok=True)
    if restart:  # only then: a reload can cost containers their cards
        units.enable(_TIMER)
        units.restart(_TIMER)


def _remove(settings: NodeSettings) -> None:
    units.uninstall(_TIMER)
    records = Records(settings.state_dir)
    # A repair in flight is let finish.
    with records.held() if records.folder.exists() else contextlib.nullcontext():
        units.uninstall(_SERVICE)
    if metrics_file := _installed_metrics():
        metrics_file.unlink(missing_ok=True)
    remove_tree(_HOME)


def set_up(settings: NodeSettings, watchdog: Watchdog, *, check: bool) -> Json:
    present, files = watchdog.state == "present", _files(settings, watchdog)
    if present and not units.has_systemd():
        raise GpufleetError("the watchdog is a systemd timer, and this node does not run systemd.")
    differing = {path: text * present for path, text in files.items() if (read_text(path) or "") != text * present}
    restart = present and (bool(differing.keys() - {_REQUEST}) or not _timer_runs())
    changed = bool(differing) or restart or (install_bundle(_CORE, dry_run=True) if present else _HOME.exists())
    diff = [
        {"before_header": str(path), "after_header": str(path), "before": read_text(path) or "", "after": text}
        for path, text in differing.items()
    ]
    if changed and not check:
        if os.geteuid():
            raise GpufleetError("only root can install or remove the watchdog. Use become.")
        if present:
            earlier = _installed_metrics()
            _install(differing, None if earlier == Path(watchdog.metrics_file) else earlier, restart=restart)
        else:
            _remove(settings)
    return {"changed": changed, "diff": diff}
