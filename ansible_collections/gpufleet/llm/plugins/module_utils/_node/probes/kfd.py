"""Fetch the files of amdgpu and of drivers derived from it. kfd_cards.py reads them."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence

from . import worker_files
from .isolation import JobResult, run_jobs
from .kfd_cards import CardFiles, parse_cards
from .kfd_topology import parse_processes, parse_topology
from .pci import PciDevice, device_path
from .sysfs import list_folder, read_text, sys_path
from .vendor import CardReading

# Those that the driver answers from memory come before those that ask the card.
_CARD_FILES = ("unique_id", "product_name", "mem_info_vram_total", "mem_info_gtt_total", "mem_info_vram_used")
_SENSOR_FILES = ("power1_cap", "power1_average", "power1_input")
_NODE_FILES = ("gpu_id", "properties", "mem_banks/0/properties")


def read_kfd(cards: Sequence[PciDevice], timeout_s: float, integrated_targets: Collection[str] = ()) -> CardReading:
    if not cards:
        return CardReading()
    topology, proc = sys_path("class/kfd/kfd/topology/nodes"), sys_path("class/kfd/kfd/proc")
    nodes = sorted(filter(str.isdecimal, list_folder(topology)), key=int)
    jobs = {card.address: _card_paths(card.address) for card in cards}
    jobs.update({node: {name: f"{topology}/{node}/{name}" for name in _NODE_FILES} for node in nodes})
    jobs["processes"] = _process_paths(proc)
    answers = run_jobs(worker_files, jobs, timeout_s)
    usage = answers["processes"]
    gpus = parse_cards(
        [_card_files(card, answers[card.address]) for card in cards],
        parse_topology([answers[node] for node in nodes]),
        parse_processes(usage.values) if os.path.isdir(proc) and not usage.error else None,
        integrated_targets,
    )
    errors = [f"KFD node {node} cannot be read: {answers[node].error}." for node in nodes if answers[node].error]
    errors += [f"KFD's processes cannot be read: {usage.error}."] if usage.error else []
    return CardReading(gpus, tuple(errors))


def _card_paths(address: str) -> dict[str, str]:
    paths = {name: device_path(address, name) for name in _CARD_FILES}
    for hwmon in list_folder(device_path(address, "hwmon"))[:1]:
        paths.update({name: device_path(address, "hwmon", hwmon, name) for name in _SENSOR_FILES})
    return paths


def _process_paths(proc: str) -> dict[str, str]:
    names = (f"{pid}/{name}" for pid in list_folder(proc) for name in list_folder(f"{proc}/{pid}"))
    return {name: f"{proc}/{name}" for name in names if "/vram_" in name}


def _card_files(card: PciDevice, answer: JobResult) -> CardFiles:
    return CardFiles(
        address=card.address,
        answer=answer,
        drm=tuple(list_folder(device_path(card.address, "drm"))),
        # Only a driver from outside the kernel's tree has a version.
        driver_version=read_text(sys_path("module", card.driver or "", "version")) or None,
    )
