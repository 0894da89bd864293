"""Ports and addresses of the node."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import ipaddress
import os
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

from ..._model.errors import GpufleetError
from ..._model.runtime_facts import address_for
from . import procs
from .files import read_text

_LISTEN = "0A"
_SIOCGIFADDR = 0x8915
_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")
_LOCAL_BRIDGES = ("docker", "br-", "podman", "cni", "virbr", "veth", "lxc", "lxd")


def listeners() -> dict[str, int]:
    """The listening TCP sockets: port by inode."""
    rows = (
        line.split() for table in ("tcp", "tcp6") for line in (read_text(Path("/proc/net", table)) or "").splitlines()
    )
    return {row[9]: int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTEN}


def ports_of(pids: Iterable[int]) -> list[int]:
    listening, ports = listeners(), []
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError, KeyError):
                    ports.append(listening[os.readlink(f"/proc/{pid}/fd/{descriptor}").removeprefix("socket:[")[:-1]])
    return ports


def interface_address(name: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            return socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))[20:24])
        except OSError:
            return None


def addresses() -> dict[str, str]:
    """What `docker` and `private` stand for, and `outside`: where another node is likeliest to reach this one."""
    names = (name for __, name in socket.if_nameindex() if name != "lo" and not name.startswith(_LOCAL_BRIDGES))
    own = list(filter(None, map(interface_address, names)))
    private = [it for it in own if any(ipaddress.ip_address(it) in ipaddress.ip_network(net) for net in _PRIVATE)]
    found = {
        "docker": interface_address("docker0") or interface_address("podman0"),
        "private": next(iter(private), None),
        "outside": next(iter(private + own), None),
    }
    return {name: address for name, address in found.items() if address}


def identity() -> str | None:
    """Of this network namespace, until the next boot."""
    with contextlib.suppress(OSError):
        return f"{procs.boot_id()}/{os.stat('/proc/self/ns/net').st_ino}"
    return None


def resolve_bind(bind: str) -> str:
    return address_for(bind, addresses())


def free_port(address: str) -> int:
    """A port that is free now. Also proves that the address is this node's."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.bind((address, 0))
            return int(probe.getsockname()[1])
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise GpufleetError(f"bind: {address} is not an address of this node.") from None
        raise
