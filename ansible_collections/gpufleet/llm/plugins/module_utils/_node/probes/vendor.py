"""What a vendor's probe provides, and the part of the work that is the same for all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._model.cards import Gpu
from .names import look_up_name
from .pci import PciDevice

# Drivers that take a card and offer no way to compute on it.
_UNUSABLE = {
    "vfio-pci": "it is bound to vfio-pci, which reserves it for a virtual machine.",
    "pci-stub": "it is bound to pci-stub, which reserves it for a virtual machine.",
}


@dataclass(frozen=True)
class CardReading:
    gpus: tuple[Gpu, ...] = ()
    warnings: tuple[str, ...] = ()
    nvml_error: str | None = None  # why NVIDIA's library does not start, in its own words


class VendorProbe(NamedTuple):
    name: str
    brand: str  # how its cards' names begin
    pci_id: int
    drivers: tuple[str, ...]  # those that can compute
    is_card: Callable[[PciDevice], bool]
    read: Callable[[Sequence[PciDevice], float], CardReading]  # given the cards that have such a driver, and a timeout
    type: str | None = None


def read_vendor(vendor: VendorProbe, bus: Sequence[PciDevice], timeout_s: float) -> CardReading:
    cards = {card.address: card for card in bus if card.vendor == vendor.pci_id and vendor.is_card(card)}
    reading = vendor.read([card for card in cards.values() if card.driver in vendor.drivers], timeout_s)
    driverless = [
        Gpu(id=card.address, pci_address=card.address, problem=_driver_problem(card.driver, vendor.drivers[0]))
        for card in cards.values()
        if card.driver not in vendor.drivers
    ]
    gpus = [_completed(gpu, vendor, cards.get(gpu.pci_address or "")) for gpu in (*reading.gpus, *driverless)]
    return replace(
        reading, gpus=tuple(sorted(gpus, key=lambda gpu: (gpu.index is None, gpu.index, gpu.pci_address or "")))
    )


def _driver_problem(bound: str | None, wanted: str) -> str:
    if bound is None:
        return f"no driver is bound to it; install or load {wanted}."
    return _UNUSABLE.get(bound, f"it is bound to {bound}, which cannot run models; it needs {wanted}.")


def _completed(gpu: Gpu, vendor: VendorProbe, card: PciDevice | None) -> Gpu:
    if card:
        gpu = replace(gpu, numa_node=card.numa_node, model=gpu.model or look_up_name(card, vendor.brand))
    return replace(gpu, vendor=vendor.name, type=vendor.type)
