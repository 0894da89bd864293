"""Bringing a node's gateways to their settings and routes, and reading them."""

from __future__ import annotations

import contextlib
import ipaddress
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._model.errors import GpufleetError, SpecError
from ..._model.gateway import ROUTES, STOPPED, Gateway, GatewaySettings, Route
from ..._model.orders import Orders
from ..._model.revision import host_port
from ..._model.schema import plain, read, read_with
from ..._render.routing_table import token_hash
from ..host import network, units
from ..host.files import locked, make_folder
from ..machine import Machine
from .applying import apply, daemon_of, drift_of, leftovers, remove
from .certificate import Certificate, is_renewed, read_certificate
from .daemon import CONFIGURATION, find_haproxy, install_haproxy
from .record import FILE, GatewayRecord, load


def _facts(folder: Path, kept: GatewayRecord) -> Gateway:
    return Gateway(
        folder.name,
        kept.url,
        kept.shown_routes,
        drift_of(folder, kept),
        metrics_url=kept.metrics_url,
        stopped=kept.stopped,
        settings=plain(kept.settings),
        fingerprint=kept.fingerprint,
        closed=kept.is_closed,
        declared=kept.declared,
        renewed=is_renewed(kept.settings, kept.certificate_hash),
        outdated=kept.is_outdated,
    )


def read_gateways(machine: Machine) -> list[Gateway]:
    found = []
    for folder in sorted(machine.state.gateways.iterdir()):
        if kept := load(folder):
            found.append(_facts(folder, kept))
            if kept.unread:
                machine.notes.append(
                    f"A later gpufleet has set {', '.join(kept.unread)} of gateway {folder.name}. This one keeps "
                    "that on record, but applies only what it knows when it changes the gateway. Upgrade it."
                )
        elif (folder / CONFIGURATION).exists():
            machine.notes.append(
                f"The settings of gateway {folder.name} are lost. Run the gateway role again, unless the spec has them."
            )
    return found


def _shown(kept: GatewayRecord | None) -> dict[str, Any]:
    if kept is None:
        return {}
    routes = [f"{it.name} at {host_port(it.address, it.port)}{' (draining)' * it.draining}" for it in kept.routes]
    hashes = [*kept.token_hashes, *(kept.key_hashes[name] for name in sorted(kept.key_hashes))]
    tokens = f"{len(hashes)} ({token_hash(' '.join(hashes))[:4].lower()})"
    settings = plain(kept.settings, full=True)
    more = {"tokens": tokens, "certificate_hash": kept.certificate_hash, "stopped": list(kept.stopped)}
    return {**settings, **more, "model_routes": settings["routes"], "routes": routes}


def _answer(
    machine: Machine, old: GatewayRecord | None, new: GatewayRecord | None, drift: str | None
) -> dict[str, Any]:
    changed = bool(drift) or not (old.is_like(new) if old and new else old is new)
    about = new or old
    what = f"gateway {about.settings.owner} on {machine.name}" if about else ""
    verb = "remove" if new is None else "create" if old is None else "update"
    return {
        "changed": changed,
        "url": new.url if new else None,
        "metrics_url": new.metrics_url if new else None,
        "routes": plain(new.routes) if new else [],
        "steps": [],
        "summary": [f"{verb} {what}" + (f": {drift}" if drift else "")] if changed else [],
        "instances": [],
        "diff": {"before": {**_shown(old), **({"drift": drift} if drift else {})}, "after": _shown(new)},
    }


def _exclusively(machine: Machine, folder: Path) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if machine.read_only or not folder.is_dir() else locked(folder / "lock")


def _drain(machine: Machine, folder: Path, kept: GatewayRecord, hung: Sequence[str]) -> None:
    patience = kept.settings.drain_timeout
    if not machine.read_only and not daemon_of(folder, kept).drain(patience, {*hung, *kept.open_addresses}):
        machine.notes.append(f"Requests were still running after the gateway's drain_timeout of {patience:g} s.")


def _route(machine: Machine, folder: Path, orders: Orders) -> dict[str, Any]:
    old = load(folder)
    if old is None:
        raise GpufleetError(f"{machine.name} has no gateway for {orders.owner}. Run the gateway role there.")
    new, drift = old.routed(orders.routes or (), orders.stopped), drift_of(folder, old)
    if drift or not old.is_like(new):
        # With no token of this release's, an unknown key may be all that keeps the gateway closed.
        if unreadable := old.unreadable if old.is_closed else [*old.later, *old.later_settings]:
            raise GpufleetError(
                f"this gpufleet cannot read {', '.join(unreadable)} in {folder / FILE}, so it leaves the gateway "
                "as it is. Upgrade it, or run the gateway role again."
            )
        if not machine.read_only:
            apply(folder, new)
    _drain(machine, folder, new, orders.hung)
    return _answer(machine, old, new, drift)


def _warn(machine: Machine, kept: GatewayRecord) -> None:
    if kept.metrics_address and not ipaddress.ip_address(kept.metrics_address).is_loopback:
        machine.notes.append(f"The gateway's metrics on {kept.metrics_url} take no key, and name its keys and models.")
    if ipaddress.ip_address(kept.address).is_loopback:
        return
    if not kept.is_closed:
        machine.notes.append(
            f"The gateway listens on {kept.url} with no tokens: whoever reaches it can use every model."
        )
    elif not kept.settings.certificate:
        machine.notes.append(f"The gateway listens on {kept.url} without TLS, so its tokens travel in the clear.")


def _own_address(bind: str) -> str:
    address = network.resolve_bind(bind)
    network.free_port(address)
    return address


def _check_ports(machine: Machine, folder: Path, settings: GatewaySettings, old: GatewayRecord | None) -> None:
    if not old and daemon_of(folder, old).outline():
        return  # with its settings lost, the ports are likely its own HAProxy's
    taken = set(network.listeners().values()).difference(old.settings.ports.values() if old else ())
    for name, port in settings.ports.items():
        if port in taken:
            raise GpufleetError(f"{name}: {port} is in use on {machine.name}. Give the gateway another.")


def _wanted(machine: Machine, settings: GatewaySettings, certificate: Certificate | None) -> GatewayRecord:
    return GatewayRecord(
        settings=settings.without_tokens(),
        address=_own_address(settings.bind),
        metrics_address=_own_address(settings.metrics_bind) if settings.metrics_port else None,
        token_hashes=tuple(sorted(set(map(token_hash, settings.tokens)))),
        key_hashes={name: token_hash(it.token or "") for name, it in settings.keys.items()},
        certificate_hash=certificate.hash if certificate else None,
        certificate_expiry=certificate.expiry if certificate else None,
        under_systemd=machine.settings.runtime != "process" and os.geteuid() == 0 and units.has_systemd(),
        has_table=True,
    )


def _set_up(
    machine: Machine,
    folder: Path,
    settings: GatewaySettings,
    routes: Sequence[Route] | None,
    stopped: Sequence[str] | None,
    declared: Orders | None = None,
) -> dict[str, Any]:
    old, certificate = load(folder), read_certificate(settings)
    if old and old.declared and not declared:
        raise GpufleetError(
            f"the spec of {settings.owner} declares this gateway, and the role would undo its keys and routes. "
            "Change `gateway:` in the spec, or remove the gateway first."
        )
    new = _wanted(machine, settings, certificate)
    _check_ports(machine, folder, settings, old)
    new = new.succeeding(old) if old else new
    new = new.routed(new.routes if routes is None else routes, new.stopped if stopped is None else stopped)
    if declared:
        new = replace(new, declared=True, fingerprint=settings.fingerprint, token=declared.token or new.token)
    _warn(machine, new)
    drift = drift_of(folder, old) if old else None
    if not machine.read_only and (drift or not (old and old.is_like(new))):
        if declared:
            install_haproxy()
        find_haproxy()
        machine.state.create()
        apply(make_folder(folder, 0o700), new, certificate)
    if declared:
        _drain(machine, folder, new, declared.hung)
    return _answer(machine, old, new, drift)


def _remove(machine: Machine, folder: Path, declared: Orders | None = None) -> dict[str, Any]:
    old = load(folder)
    if old and declared and declared.token and not (old.declared and old.token in (None, declared.token)):
        return _answer(machine, old, old, None)  # it is the role's, or a successor has adopted it
    answer = {**_answer(machine, old, None, None), "changed": bool(leftovers(folder))}
    if answer["changed"] and not machine.read_only:
        if old and declared:
            closed = replace(old, routes=(), later_routes=())
            daemon_of(folder, old).route(closed.table)
            _drain(machine, folder, closed, declared.hung)
        remove(folder, old)
    return answer


def carry_out(machine: Machine, orders: Orders) -> dict[str, Any]:
    """A rollout's orders. It waits for the requests to the servers that are closed, unless they are `hung`."""
    folder = machine.state.gateways / orders.owner
    with _exclusively(machine, folder):
        if orders.gateway is None:
            return _route(machine, folder, orders)
        if orders.gateway.state == "absent":
            return _remove(machine, folder, orders)
        return _set_up(machine, folder, orders.gateway, orders.routes, orders.stopped, orders)


def _settings_of(args: Mapping[str, Any]) -> GatewaySettings:
    """The module's `routes` were the servers before the spec had any, so it calls the spec's `model_routes`."""
    own = {name: it for name, it in args.items() if name not in ("routes", "model_routes", "stopped")}
    try:
        return read(GatewaySettings, {**own, "routes": args.get("model_routes")})
    except SpecError as error:
        raise SpecError([("model_" * at.startswith("routes") + at, why) for at, why in error.faults]) from None


def configure(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    settings = _settings_of(args)
    routes, stopped = (
        None if args.get(name) is None else read_with(kind, args[name], name)
        for name, kind in (("routes", ROUTES), ("stopped", STOPPED))
    )
    folder = machine.state.gateways / settings.owner
    with _exclusively(machine, folder):
        if settings.state == "absent":
            return _remove(machine, folder)
        return _set_up(machine, folder, settings, routes, stopped)
