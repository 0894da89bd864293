"""NVIDIA cards through pynvml."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._model.cards import Gpu, GpuProcess, MigDevice
from . import worker_nvml
from .islands import with_islands
from .isolation import JobResult, run_jobs
from .nvidia_card import card_nodes, distinct_processes, mig_nodes
from .pci import normal_address
from .values import mebibytes, watts
from .vendor import CardReading


def read_nvml(addresses: Sequence[str], mig_minors: str, timeout_s: float) -> CardReading:
    """No cards, and the reason, if the library does not start."""
    targets = addresses
    if not targets:
        counted = run_jobs(worker_nvml, {"count": None}, timeout_s)["count"]
        if not counted.values.get("count"):
            return _not_started(counted)
        targets = [str(index) for index in range(counted.values["count"])]
    answers = run_jobs(worker_nvml, {target: target for target in targets}, timeout_s)
    if not any("started" in answer.values for answer in answers.values()):
        return _not_started(answers[targets[0]])
    gpus = [parse_card(target, answer, mig_minors) for target, answer in answers.items()]
    peers = {gpu.id: list(map(normal_address, it.values.get("peers", ()))) for gpu, it in zip(gpus, answers.values())}
    return CardReading(with_islands(gpus, peers))


def _not_started(answer: JobResult) -> CardReading:
    # A pynvml that cannot be imported says nothing about the driver.
    return CardReading(nvml_error=answer.error if answer.hung or "imported" in answer.values else None)


def parse_card(target: str, answer: JobResult, mig_minors: str) -> Gpu:
    card = answer.values
    capability, migs = card.get("capability"), card.get("mig")
    return Gpu(
        id=card.get("uuid") or target,
        index=card.get("index"),
        model=card.get("name"),
        memory_mib=mebibytes(card.get("total")),
        memory_used_mib=mebibytes(card.get("used")),
        power_limit_w=watts(card.get("limit_mw"), 1000),
        power_w=watts(card.get("power_mw"), 1000),
        driver_version=card.get("driver"),
        compute_capability=capability and "{}.{}".format(*capability),
        pci_address=normal_address(target) or normal_address(card.get("address")),
        device_nodes=card_nodes(card.get("minor")),
        mig=None if migs is None else tuple(_mig(mig, card["minor"], mig_minors) for mig in migs if mig["uuid"]),
        processes=_processes(card),
        problem=answer.error and f"NVML cannot read it: {answer.error}.",
    )


def _mig(mig: Mapping[str, Any], card_minor: int | None, mig_minors: str) -> MigDevice:
    return MigDevice(
        id=mig["uuid"],
        profile=(mig["name"] or "").partition(" MIG ")[2] or None,  # NVIDIA A100-SXM4-40GB MIG 1g.5gb
        memory_mib=mebibytes(mig.get("total")),
        device_nodes=mig_nodes(mig_minors, card_minor, mig["gpu_instance"], mig["compute_instance"]),
        processes=_processes(mig),
    )


def _processes(device: Mapping[str, Any]) -> tuple[GpuProcess, ...] | None:
    listed = device.get("processes")
    return None if listed is None else distinct_processes((pid, mebibytes(used)) for pid, used in listed)
