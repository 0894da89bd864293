"""Hygon DCU: its driver derives from amdgpu and has the same files."""

from __future__ import annotations

from .kfd import read_kfd
from .pci import PciDevice
from .vendor import VendorProbe

_CO_PROCESSOR = 0x0B40


def _is_card(device: PciDevice) -> bool:
    # Hygon's processors put many other functions on the bus, under the same vendor id.
    return device.is_display or device.kind == _CO_PROCESSOR


HYGON = VendorProbe("hygon", "Hygon DCU", 0x1D94, ("hycu", "hydcu", "amdgpu"), _is_card, read_kfd, type="DCU")
