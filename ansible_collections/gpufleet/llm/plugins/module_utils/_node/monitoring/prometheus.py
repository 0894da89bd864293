"""Writing Prometheus's files, and running a Prometheus when asked."""

from __future__ import annotations

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._model.errors import GpufleetError, SpecError
from ..._model.monitoring import Prometheus
from ..._model.revision import host_port, reached_at
from ..._model.schema import read
from ..._render import prometheus as render
from ..host import network, units
from ..host.commands import CommandError, run, which
from ..host.files import read_text, remove_tree
from ..host.http_client import Client
from ..machine import Machine
from .changes import address_to_listen_on, diff_of, differing, is_loopback, require_systemd, runs, write_all

_UNIT, _DATA = units.path_of(render.UNIT), Path("/var/lib", render.DATA)
_READY_S = 300  # it replays its write-ahead log first


def _earlier(path: Path) -> list[render.Group]:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return [{"targets": it["targets"], "labels": dict(it["labels"])} for it in json.loads(read_text(path) or "")]
    return []


def _out_of_reach(settings: Prometheus, here: str) -> Iterator[tuple[str, str]]:
    own = network.identity()
    for node in (it for it in settings.nodes if it.network_id not in (None, own)):
        problem = f"listen on loopback, where Prometheus on {here} cannot reach them."
        if is_loopback(node.endpoint.rpartition(":")[0]):
            yield node.name, f"its metrics {problem} Set monitoring_bind, for example to private."
        if any(is_loopback(it.rpartition(":")[0]) for it in node.gateways):
            yield node.name, f"its gateway's metrics {problem} Set the gateway's metrics_bind, for example to private."


def _check_rules(text: str) -> None:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".yml") as file:
        file.write(text)
        file.flush()
        try:
            run("promtool", "check", "rules", file.name)
        except CommandError as error:
            raise GpufleetError(f"rules: promtool refuses them: {error.said[-1000:]}") from None


def _await_ready(url: str) -> None:
    deadline = time.monotonic() + _READY_S
    while True:
        with contextlib.suppress(GpufleetError), Client(url).open("/-/ready", None, 10):
            return
        if time.monotonic() > deadline or not units.is_active(render.UNIT):
            log = units.last_lines(f"--unit={render.UNIT}", 8)
            raise GpufleetError(f"Prometheus does not become ready. Its last log lines:\n{log}")
        time.sleep(0.5)


def _own_unit(settings: Prometheus, *, check: bool) -> tuple[str, str]:
    """Its text, and where it answers."""
    require_systemd("Prometheus")
    program = which("prometheus")
    if not program and not check:
        raise GpufleetError("install: there is no prometheus on PATH. Install its package, as the role does.")
    address = address_to_listen_on(settings.bind, settings.port, render.UNIT, '"')
    text = render.prometheus_unit(settings, address, program or "/usr/bin/prometheus")
    return text, f"http://{host_port(reached_at(address), settings.port)}"


def _require_unit(name: str) -> None:
    require_systemd(name)
    if units.show([name], "LoadState")[0]["LoadState"] != "loaded":
        raise GpufleetError(f"service: there is no unit {name} on this host.")


def _apply(settings: Prometheus, files: Mapping[Path, str], url: str | None, *, restart: bool) -> None:
    if files.get(_UNIT) == "":
        units.uninstall(render.UNIT)
    write_all(files)
    if url and restart:
        units.enable(render.UNIT)
        units.restart(render.UNIT)
        _await_ready(url)
    elif (url or settings.service) and any(path.suffix == ".yml" for path in files):  # it watches the targets itself
        run("systemctl", "try-reload-or-restart", "--", settings.service or render.UNIT)


def _remove(settings: Prometheus, files: Mapping[Path, str], *, with_data: bool) -> None:
    _apply(replace(settings, service=None), files, None, restart=False)
    with contextlib.suppress(OSError):  # it may hold others' files
        Path(settings.dir).rmdir()
    if with_data:
        remove_tree(_DATA.resolve())  # with DynamicUser, it is a link
        _DATA.unlink(missing_ok=True)


def set_up_prometheus(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    settings = read(Prometheus, args)
    if faults := list(_out_of_reach(settings, machine.name)):
        raise SpecError(faults)
    folder, url = Path(settings.dir), None
    groups = render.target_groups(settings, {it: _earlier(folder / it) for it in (render.NODES, render.GATEWAYS)})
    gone = settings.state == "absent" and not groups[render.NODES]
    wanted = {folder / name: text * (not gone) for name, text in render.prometheus_files(settings, groups).items()}
    if settings.install and not gone:
        wanted[_UNIT], url = _own_unit(settings, check=machine.read_only)
    elif (folder / render.CONFIGURATION).exists():
        wanted[_UNIT] = ""
    if settings.service and not gone:
        _require_unit(settings.service)
    files = differing(wanted)
    if files.get(folder / render.RULES) and which("promtool"):
        _check_rules(settings.rules)
    with_data = gone and (settings.install or _UNIT in wanted) and _DATA.is_symlink()
    diff, restart = diff_of(files), bool(url) and (_UNIT in files or not runs(render.UNIT))
    changed = bool(files) or with_data or restart
    if changed and not machine.read_only:
        if gone:
            _remove(settings, files, with_data=with_data)
        else:
            _apply(settings, files, url, restart=restart)
    return {"changed": changed, "diff": diff, "url": url, "needs_package": bool(url) and not which("prometheus")}
