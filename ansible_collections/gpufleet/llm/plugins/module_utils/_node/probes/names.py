"""A name for a card whose driver gives none."""

from __future__ import annotations

import os
import re

from .pci import PciDevice
from .sysfs import read_text

_AMD = 0x1002


def look_up_name(card: PciDevice, brand: str) -> str:
    # pci.ids has one name for all the products of a chip; libdrm's table tells them apart by revision.
    name = card.vendor == _AMD and name_in_amdgpu_ids(_table("libdrm/amdgpu.ids"), card)
    name = name or name_in_pci_ids(_table("hwdata/pci.ids", "misc/pci.ids", "pci.ids"), card)
    name = name or f"{card.vendor:04x}:{card.device:04x}"
    return name if name.startswith(brand) else f"{brand} {name}"


def name_in_amdgpu_ids(table: str, card: PciDevice) -> str | None:
    match = re.search(rf"(?mi)^{card.device:04X},\s*{card.revision:02X},[ \t]*(\S.*)", table)
    return match[1].strip() if match else None


def name_in_pci_ids(table: str, card: PciDevice) -> str | None:
    """The product in "AD102 [GeForce RTX 4090]"; where there is none, the chip maker's own board, else the chip."""
    vendor = re.search(rf"(?m)^{card.vendor:04x}  .*\n((?:[\t#].*\n?)*)", table)
    device = vendor and re.search(rf"(?m)^\t{card.device:04x}  (.+)\n?((?:\t\t.*\n?|#.*\n?)*)", vendor[1])
    if not device:
        return None
    name = re.search(r"\[(.+)\]", device[1])
    if not name and card.subsystem[0] == card.vendor:
        name = re.search(rf"(?m)^\t\t{card.vendor:04x} {card.subsystem[1]:04x}  (.+)", device[2])
    return (name or device)[1].strip()


def _table(*names: str) -> str:
    folders = (os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":")
    return next(filter(None, (read_text(os.path.join(folder, name)) for folder in folders for name in names)), "")
