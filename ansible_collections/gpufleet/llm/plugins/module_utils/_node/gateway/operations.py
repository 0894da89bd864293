"""Bringing a node's gateways to their settings and routes, and reading them."""

from __future__ import annotations

import contextlib
import hashlib
import ipaddress
import os
import pwd
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._model.errors import GpufleetError
from ..._model.gateway import ROUTES, Gateway, GatewaySettings, Route
from ..._model.revision import host_port
from ..._model.schema import plain, read, read_with
from ..._render import haproxy
from ..host import network, units
from ..host.files import locked, make_folder, read_text, remove_tree, write_atomic
from ..machine import Machine
from .daemon import CONFIGURATION, HaproxyProcess, find_haproxy
from .record import FILE, GatewayRecord, load


def _user() -> str | None:
    """Root hands the connections to another account."""
    for name in ("haproxy", "nobody") if os.geteuid() == 0 else ():
        with contextlib.suppress(KeyError):
            return pwd.getpwnam(name).pw_name
    return None


def _proxy(kept: GatewayRecord) -> haproxy.Proxy:
    return haproxy.Proxy(
        kept.settings,
        kept.address,
        kept.token_hashes,
        kept.served,
        kept.slots,
        kept.certificate_hash,
        _user(),
        kept.under_systemd,
        kept.lanes,
    )


def _commands(daemon: HaproxyProcess, proxy: haproxy.Proxy) -> list[str] | None:
    return haproxy.commands(proxy, daemon.slots(), daemon.keys() if proxy.lanes else {})


def _drift(folder: Path, kept: GatewayRecord, *, just_written: bool = False) -> str | None:
    daemon, proxy = HaproxyProcess(folder, under_systemd=kept.under_systemd), _proxy(kept)
    outline = daemon.outline()
    if outline is None:
        return "HAProxy is not running"
    if kept.unread and not just_written:
        return None  # only the later release knows what its configuration should be
    if outline != haproxy.outline(proxy) or read_text(folder / CONFIGURATION) != haproxy.configuration(proxy):
        return "HAProxy has another configuration"
    if proxy.lanes and read_text(folder / haproxy.KEYS) != haproxy.key_map(proxy):
        return "HAProxy has other keys"
    if kept.routed(kept.routes).lanes != kept.lanes:
        return "servers with different keys are sent the same"
    return None if _commands(daemon, proxy) == [] else "HAProxy has other servers"


def read_gateways(machine: Machine) -> list[Gateway]:
    found = []
    for folder in sorted(machine.state.gateways.iterdir()):
        if kept := load(folder):
            found.append(Gateway(folder.name, kept.url, kept.shown_routes, _drift(folder, kept)))
            if kept.unread:
                machine.notes.append(
                    f"A later gpufleet has set {', '.join(kept.unread)} of gateway {folder.name}. This one keeps "
                    "that on record, but applies only what it knows when it changes the gateway. Upgrade it."
                )
        elif (folder / CONFIGURATION).exists():
            machine.notes.append(f"The settings of gateway {folder.name} are lost. Run the gateway role again.")
    return found


def _apply(folder: Path, kept: GatewayRecord, certificate: str | None = None) -> None:
    """Nothing that runs changes unless HAProxy accepts the configuration."""
    daemon, proxy, program = HaproxyProcess(folder, under_systemd=kept.under_systemd), _proxy(kept), find_haproxy()
    text, outline = haproxy.configuration(proxy), haproxy.outline(proxy)
    changes = _commands(daemon, proxy) if daemon.outline() == outline else None
    # The record goes first: from it, the next run puts the rest right.
    files = {FILE: kept.text(), **({haproxy.KEYS: haproxy.key_map(proxy)} if proxy.lanes else {}), CONFIGURATION: text}
    files.update({haproxy.CERTIFICATE: certificate} if certificate else {})
    before = {name: read_text(folder / name) for name in files}
    try:
        for name, content in files.items():
            write_atomic(folder / name, content)
        if changes is None:
            daemon.check(program, CONFIGURATION)
            daemon.load(program, outline)
    except (GpufleetError, OSError):
        for name, old in before.items():
            if old:
                write_atomic(folder / name, old)
            else:
                (folder / name).unlink(missing_ok=True)
        raise
    if not kept.settings.certificate:
        (folder / haproxy.CERTIFICATE).unlink(missing_ok=True)
    for command in changes or ():
        daemon.tell(command)
    if drift := _drift(folder, kept, just_written=True):
        raise GpufleetError(f"the gateway is not as planned: {drift}. Run again.")


def _shown(kept: GatewayRecord | None) -> dict[str, Any]:
    if kept is None:
        return {}
    routes = [f"{it.name} at {host_port(it.address, it.port)}{' (draining)' * it.draining}" for it in kept.routes]
    tokens = hashlib.sha256(" ".join(kept.token_hashes).encode()).hexdigest()[:4]
    more = {"tokens": f"{len(kept.token_hashes)} ({tokens})", "certificate_hash": kept.certificate_hash}
    return {**plain(kept.settings, full=True), **more, "routes": routes}


def _answer(
    machine: Machine, old: GatewayRecord | None, new: GatewayRecord | None, drift: str | None
) -> dict[str, Any]:
    changed = old != new or bool(drift)
    about = new or old
    what = f"gateway {about.settings.owner} on {machine.name}" if about else ""
    verb = "remove" if new is None else "create" if old is None else "update"
    return {
        "changed": changed,
        "url": new.url if new else None,
        "routes": plain(new.routes) if new else [],
        "steps": [],
        "summary": [f"{verb} {what}" + (f": {drift}" if drift else "")] if changed else [],
        "instances": [],
        "diff": {"before": {**_shown(old), **({"drift": drift} if drift else {})}, "after": _shown(new)},
    }


def _exclusively(machine: Machine, folder: Path) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if machine.read_only or not folder.is_dir() else locked(folder / "lock")


def route(machine: Machine, owner: str, routes: Sequence[Route], hung: Collection[str]) -> dict[str, Any]:
    """Set a gateway's routes, and wait for the requests to those that are closed, unless they are `hung`."""
    folder = machine.state.gateways / owner
    with _exclusively(machine, folder):
        old = load(folder)
        if old is None:
            raise GpufleetError(f"{machine.name} has no gateway for {owner}. Run the gateway role there.")
        new, drift = old.routed(routes), _drift(folder, old)
        # With no token of this release's, an unknown key may be all that keeps the gateway closed.
        unreadable = old.unreadable if old.token_hashes else [*old.later, *old.later_settings]
        if unreadable and (new != old or drift):
            raise GpufleetError(
                f"this gpufleet cannot read {', '.join(unreadable)} in {folder / FILE}, so it leaves the gateway "
                "as it is. Upgrade it, or run the gateway role again."
            )
        if not machine.read_only:
            if new != old or drift:
                _apply(folder, new)
            patience = old.settings.drain_timeout
            if not HaproxyProcess(folder, under_systemd=old.under_systemd).drain(patience, hung):
                machine.notes.append(
                    f"Requests were still running after the gateway's drain_timeout of {patience:g} s."
                )
    return _answer(machine, old, new, drift)


def _certificate(settings: GatewaySettings) -> str | None:
    parts = []
    for option, path in (("certificate", settings.certificate), ("certificate_key", settings.certificate_key)):
        text = path and read_text(Path(path))
        if path and not text:
            raise GpufleetError(f"{option}: {path} is missing or empty on this node.")
        parts.append((text or "").lstrip("\ufeff").replace("\r\n", "\n").strip())
    joined = "\n".join(parts).strip()
    if joined and not ("BEGIN CERTIFICATE" in joined and "PRIVATE KEY" in joined):
        raise GpufleetError("certificate: TLS needs a PEM certificate and its private key. Give certificate_key too.")
    if "ENCRYPTED" in joined:
        raise GpufleetError("certificate_key: the key has a passphrase, which nobody could type at boot. Remove it.")
    return f"{joined}\n" if joined else None


def _warn(machine: Machine, kept: GatewayRecord) -> None:
    if ipaddress.ip_address(kept.address).is_loopback:
        return
    if not kept.token_hashes:
        machine.notes.append(
            f"The gateway listens on {kept.url} with no tokens: whoever reaches it can use every model."
        )
    elif not kept.settings.certificate:
        machine.notes.append(f"The gateway listens on {kept.url} without TLS, so its tokens travel in the clear.")


def _wanted(
    machine: Machine, settings: GatewaySettings, old: GatewayRecord | None, certificate: str | None
) -> GatewayRecord:
    address = network.resolve_bind(settings.bind)
    network.free_port(address)
    # With its settings lost, the port is likely its own HAProxy's.
    own = (
        old.settings.port == settings.port
        if old
        else HaproxyProcess(machine.state.gateways / settings.owner, under_systemd=False).outline()
    )
    if not own and settings.port in network.listeners().values():
        raise GpufleetError(f"port: {settings.port} is in use on {machine.name}. Give another.")
    can_use_systemd = machine.settings.runtime != "process" and os.geteuid() == 0 and units.has_systemd()
    new = GatewayRecord(
        settings=replace(settings, tokens=()),
        address=address,
        token_hashes=tuple(sorted(set(map(haproxy.token_hash, settings.tokens)))),
        certificate_hash=hashlib.sha256(certificate.encode()).hexdigest()[:16] if certificate else None,
        under_systemd=can_use_systemd,
    )
    return new.succeeding(old) if old else new


def configure(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    settings = read(GatewaySettings, {name: it for name, it in args.items() if name != "routes"})
    given = None if args.get("routes") is None else read_with(ROUTES, args["routes"], "routes")
    with _exclusively(machine, machine.state.gateways / settings.owner):
        return _configure(machine, settings, given)


def _configure(machine: Machine, settings: GatewaySettings, given: Sequence[Route] | None) -> dict[str, Any]:
    folder = machine.state.gateways / settings.owner
    old = load(folder)
    if settings.state == "absent":
        answer = {**_answer(machine, old, None, None), "changed": folder.exists()}
        if folder.exists() and not machine.read_only:
            HaproxyProcess(folder, under_systemd=not old or old.under_systemd).stop()
            remove_tree(folder)
        return answer
    certificate = _certificate(settings)
    new = _wanted(machine, settings, old, certificate)
    new = new.routed(new.routes if given is None else given)
    _warn(machine, new)
    drift = _drift(folder, old) if old else None
    if not machine.read_only and (new != old or drift):
        find_haproxy()
        machine.state.create()
        _apply(make_folder(folder, 0o700), new, certificate)
    return _answer(machine, old, new, drift)
