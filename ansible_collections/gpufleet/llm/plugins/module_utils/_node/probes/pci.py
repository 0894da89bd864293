"""The PCI bus. The kernel answers these files from memory, without asking the device or its driver."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import NamedTuple

from .sysfs import list_folder, read_text, sys_path
from .values import whole


class PciDevice(NamedTuple):
    address: str
    vendor: int
    device: int = 0
    kind: int = 0  # class and subclass, such as 0x0302
    revision: int = 0
    subsystem: tuple[int, int] = (0, 0)
    driver: str | None = None
    numa_node: int | None = None

    @property
    def is_display(self) -> bool:
        return self.kind >> 8 == 0x03


def normal_address(text: str | None) -> str | None:
    """0000:01:00.0, also from NVIDIA's 00000000:01:00.0 and lspci's 01:00.0."""
    match = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", (text or "").strip().lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def device_path(address: str, *parts: str) -> str:
    return sys_path("bus/pci/devices", address, *parts)


def scan_bus(vendors: Collection[int]) -> list[PciDevice]:
    return [
        _read_device(address, vendor)
        for address in list_folder(sys_path("bus/pci/devices"))
        # A virtual function is a slice for a virtual machine, of a card that is listed itself.
        if (vendor := _hex(address, "vendor")) in vendors and not os.path.lexists(device_path(address, "physfn"))
    ]


def _read_device(address: str, vendor: int) -> PciDevice:
    try:
        driver = os.path.basename(os.readlink(device_path(address, "driver")))
    except OSError:
        driver = None
    return PciDevice(
        address=address,
        vendor=vendor,
        device=_hex(address, "device"),
        kind=_hex(address, "class") >> 8,
        revision=_hex(address, "revision"),
        subsystem=(_hex(address, "subsystem_vendor"), _hex(address, "subsystem_device")),
        driver=driver,
        numa_node=whole(read_text(device_path(address, "numa_node"))),
    )


def _hex(address: str, name: str) -> int:
    return whole(read_text(device_path(address, name)), 16) or 0
