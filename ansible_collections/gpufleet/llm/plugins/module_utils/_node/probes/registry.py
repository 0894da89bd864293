"""Read every card of this node."""

from __future__ import annotations

from collections.abc import Sequence

from ..._model.cards import Gpu
from .amd import AMD
from .declared import lay_over
from .hygon import HYGON
from .nvidia import NVIDIA
from .pci import scan_bus
from .vendor import CardReading, read_vendor

__all__ = ["CardReading", "read_cards"]

VENDORS = (NVIDIA, AMD, HYGON)


def read_cards(declared: Sequence[Gpu] = (), timeout_s: float = 10) -> CardReading:
    """Each vendor's driver has `timeout_s` of its own, so that one that hangs costs the others nothing."""
    bus = scan_bus({vendor.pci_id for vendor in VENDORS})
    readings = [read_vendor(vendor, bus, timeout_s) for vendor in VENDORS]
    gpus = lay_over(declared, [gpu for reading in readings for gpu in reading.gpus])
    warnings = [warning for reading in readings for warning in reading.warnings]
    warnings += [f"Card {gpu.id} ({gpu.model or 'unknown model'}): {gpu.problem}" for gpu in gpus if gpu.problem]
    nvml_error = next((reading.nvml_error for reading in readings if reading.nvml_error), None)
    return CardReading(gpus, tuple(warnings), nvml_error)
