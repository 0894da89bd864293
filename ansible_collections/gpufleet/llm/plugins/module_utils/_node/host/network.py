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
from ..._model.member import Interface
from ..._model.runtime_facts import address_for
from . import procs
from .files import read_text

_LISTEN = "0A"
_SIOCGIFADDR, _SIOCGIFNETMASK = 0x8915, 0x891B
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


def interface_address(name: str, request: int = _SIOCGIFADDR) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            return socket.inet_ntoa(fcntl.ioctl(probe, request, struct.pack("256s", name.encode()))[20:24])
        except OSError:
            return None


def _outward() -> list[str]:
    return [name for __, name in socket.if_nameindex() if name != "lo" and not name.startswith(_LOCAL_BRIDGES)]


def _of_interface(name: str, what: str) -> str:
    with contextlib.suppress(OSError):  # a link that is down has no speed to read
        return Path("/sys/class/net", name, what).read_text().strip()
    return ""


def interfaces() -> tuple[Interface, ...]:
    """Those that have an address and are not down."""
    found = []
    for name in _outward():
        address, speed = interface_address(name), _of_interface(name, "speed")
        if address and _of_interface(name, "operstate") not in ("down", "lowerlayerdown"):
            prefix = ipaddress.ip_network(f"0.0.0.0/{interface_address(name, _SIOCGIFNETMASK)}").prefixlen
            rdma = Path("/sys/class/net", name, "device", "infiniband").is_dir()
            found.append(Interface(name, address, prefix, int(speed) if speed.isdigit() else 0, rdma))
    return tuple(found)


def rdma_devices() -> tuple[str, ...]:
    """What NCCL opens. The others there manage the fabric."""
    return tuple(sorted(str(it) for name in ("uverbs*", "rdma_cm") for it in Path("/dev/infiniband").glob(name)))


def addresses() -> dict[str, str]:
    """What `docker` and `private` stand for, and `outside`: where another node is likeliest to reach this one."""
    own = list(filter(None, map(interface_address, _outward())))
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
