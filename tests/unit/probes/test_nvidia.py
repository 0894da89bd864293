import shutil
import sys
from dataclasses import replace

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.cards import Gpu, GpuProcess, MigDevice
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain, read
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.registry import CardReading, read_cards
from tests.lab.cards import Mig, NvidiaCard

A = NvidiaCard("GPU-aaaa", "0000:c1:00.0")
B = NvidiaCard("GPU-bbbb", "0000:02:00.0")
C = NvidiaCard("GPU-cccc", "0000:03:00.0")


def test_a_card_is_read_in_full(plug_nvidia):
    plug_nvidia(replace(A, minor=3, numa_node=1, processes=((70, 900), (7, 100)), graphics=((7, 100), (8, 50))))
    expected = Gpu(
        id="GPU-aaaa",
        index=0,
        vendor="nvidia",
        model="NVIDIA GeForce RTX 4090",
        memory_mib=24564,
        memory_used_mib=1050,
        power_limit_w=450,
        power_w=31.5,
        driver_version="580.95.05",
        compute_capability="8.9",
        pci_address="0000:c1:00.0",
        numa_node=1,
        device_nodes=("/dev/nvidia3",),
        processes=(GpuProcess(7, 100), GpuProcess(8, 50), GpuProcess(70, 900)),
    )
    assert read_cards() == CardReading((expected,))
    assert read(Gpu, plain(expected)) == expected


def test_what_a_card_does_not_report_is_none(plug_nvidia):
    plug_nvidia(replace(A, model="NVIDIA GB10", memory_mib=None, power_limit_w=None, power_w=None))
    (gpu,) = read_cards().gpus
    assert (gpu.memory_mib, gpu.memory_used_mib, gpu.power_limit_w, gpu.power_w, gpu.numa_node) == (None,) * 5
    assert (gpu.problem, gpu.mig, gpu.processes) == (None, None, ())


@pytest.mark.parametrize("driver", ["470.256.02", "550.54.15"])
def test_older_drivers_are_read(plug_nvidia, driver):
    plug_nvidia(A, replace(B, processes=((7, 100),)), driver=driver)
    gpu = read_cards().gpus[1]
    assert (gpu.id, gpu.index, gpu.memory_used_mib, gpu.power_limit_w, gpu.power_w) == (B.uuid, 1, 100, 450, 31.5)
    assert (gpu.processes, gpu.driver_version, gpu.problem) == ((GpuProcess(7, 100),), driver, None)


def test_mig_devices_come_with_their_nodes_and_processes(plug_nvidia):
    plug_nvidia(replace(A, mig=()), replace(B, mig=(Mig("MIG-1"), Mig("MIG-2", "3g.40gb", 40192, ((9, 300),)))))
    empty, divided = read_cards().gpus
    cap = "/dev/nvidia-caps/nvidia-cap"
    assert empty.mig == ()
    assert divided.mig == (
        MigDevice("MIG-1", "1g.10gb", 9728, (f"{cap}147", f"{cap}148"), ()),
        MigDevice("MIG-2", "3g.40gb", 40192, (f"{cap}156", f"{cap}157"), (GpuProcess(9, 300),)),
    )


def test_a_lost_card_keeps_its_uuid_and_hides_no_other(plug_nvidia):
    plug_nvidia(A, replace(B, fault="lost"), C)
    reading = read_cards()
    assert [(gpu.id, gpu.index, bool(gpu.problem)) for gpu in reading.gpus] == [
        (A.uuid, 0, False),
        (C.uuid, 2, False),
        (B.uuid, None, True),
    ]
    assert [B.uuid in warning for warning in reading.warnings] == [True]


def test_a_lost_card_that_the_kernel_cannot_name_goes_by_its_address(plug):
    machine = plug(replace(A, fault="lost"))
    (machine.root / f"proc/driver/nvidia/gpus/{A.address}/information").write_text("Model: Unknown\nGPU UUID: GPU-????")
    assert [(gpu.id, gpu.model) for gpu in read_cards().gpus] == [(A.address, "NVIDIA 10de:2684")]


def test_cards_before_and_after_a_hung_one_are_kept(plug_nvidia):
    plug_nvidia(A, replace(B, fault="hang"), C)
    problems = {gpu.id: gpu.problem for gpu in read_cards(timeout_s=1).gpus}
    assert "did not answer within" in problems.pop(B.uuid)
    assert problems == {A.uuid: None, C.uuid: None}


def test_a_crash_of_the_library_costs_only_the_card_that_caused_it(plug):
    plug(A, replace(B, fault="crash"), C, nvml=True)
    assert {gpu.id: bool(gpu.problem) for gpu in read_cards().gpus} == {A.uuid: False, B.uuid: True, C.uuid: False}


def test_a_version_mismatch_is_reported_and_the_cards_are_still_listed(plug_nvidia):
    plug_nvidia(A, mismatch=True)
    reading = read_cards()
    assert "version mismatch" in reading.nvml_error
    assert [(gpu.id, "version mismatch" in gpu.problem) for gpu in reading.gpus] == [(A.uuid, True)]


def test_a_missing_pynvml_is_no_error(plug, monkeypatch):
    plug(A)
    monkeypatch.setitem(sys.modules, "pynvml", None)
    reading = read_cards()
    assert ([gpu.memory_mib for gpu in reading.gpus], reading.warnings, reading.nvml_error) == ([24564], (), None)


def test_a_driver_without_its_utilities_says_what_to_install(plug, without_smi, monkeypatch):
    plug(A)
    without_smi()
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert "install the driver's utilities" in read_cards().gpus[0].problem


def test_cards_are_found_where_there_is_no_pci_bus(plug_nvidia):
    shutil.rmtree(plug_nvidia(A, B).root / "sys/bus")
    assert [(gpu.id, gpu.pci_address) for gpu in read_cards().gpus] == [(A.uuid, A.address), (B.uuid, B.address)]
