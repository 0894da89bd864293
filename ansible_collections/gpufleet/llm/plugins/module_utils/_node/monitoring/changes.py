"""What setting up the exporter and Prometheus have in common."""

from __future__ import annotations

import contextlib
import ipaddress
import os
from collections.abc import Mapping
from pathlib import Path

from ..._model.errors import GpufleetError
from ..host import network, units
from ..host.files import make_folder, read_text, write_atomic


def differing(wanted: Mapping[Path, str]) -> dict[Path, str]:
    """No text stands for no file."""
    return {path: text for path, text in wanted.items() if (read_text(path) or "") != text}


def diff_of(files: Mapping[Path, str]) -> list[dict[str, str]]:
    return [
        {"before_header": str(path), "after_header": str(path), "before": read_text(path) or "", "after": text}
        for path, text in files.items()
    ]


def write_all(files: Mapping[Path, str]) -> None:
    for path, text in files.items():
        if text:
            write_atomic(make_folder(path.parent) / path.name, text, 0o644)
        else:
            path.unlink(missing_ok=True)


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return False


def runs(unit: str) -> bool:
    return units.is_wanted(unit) and units.is_active(unit)


def require_systemd(what: str) -> None:
    if not units.has_systemd():
        raise GpufleetError(f"systemd is needed for {what}, and this host does not run it.")
    if os.geteuid():
        raise GpufleetError(f"only root can manage {what}. Use become.")


def address_to_listen_on(bind: str, port: int, unit: str, ending: str) -> str:
    """`ending` follows the port in the text of the unit, which may hold that port already."""
    address = network.resolve_bind(bind)
    network.free_port(address)
    is_own = f":{port}{ending}" in (read_text(units.path_of(unit)) or "") and units.is_active(unit)
    if not is_own and port in network.listeners().values():
        raise GpufleetError(f"port: something else listens on {port}. Choose another.")
    return address
