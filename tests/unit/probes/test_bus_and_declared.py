import re
from pathlib import Path

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.cards import Gpu
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.declared import lay_over
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.host import read_capacity
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.registry import CardReading, read_cards
from tests.lab.cards import BareDevice

PROBED = Gpu(id="GPU-aaaa", vendor="nvidia", model="NVIDIA GB10", power_w=30, pci_address="0000:0a:00.0")


@pytest.mark.parametrize(("driver", "said"), [(None, "no driver"), ("nouveau", "nouveau"), ("vfio-pci", "vfio-pci")])
def test_a_card_without_a_usable_driver_is_listed_with_the_reason(plug, driver, said):
    plug(BareDevice("0000:01:00.0", driver))
    (gpu,) = read_cards().gpus
    assert (gpu.id, gpu.vendor, gpu.memory_mib) == ("0000:01:00.0", "nvidia", None)
    assert said in gpu.problem


def test_other_devices_are_not_cards(plug):
    machine = plug(
        BareDevice("0000:01:00.0", "ast", vendor_id=0x1A03),
        BareDevice("0000:02:00.0", "bochs-drm", vendor_id=0x1234),
        BareDevice("0000:03:00.0", "radeon", vendor_id=0x1002, device_id=0x515E),
        BareDevice("0000:04:00.1", "snd_hda_intel", pci_class=0x040300),
        BareDevice("0000:05:00.0", "nvidia-nvswitch", pci_class=0x068000),
        BareDevice("0000:06:00.4"),
    )
    (machine.root / "sys/bus/pci/devices/0000:06:00.4/physfn").symlink_to("../0000:06:00.0")
    assert read_cards() == CardReading()


@pytest.mark.parametrize(
    ("card", "vendor"),
    [
        (Gpu(id="x", type="DCU"), "hygon"),
        (Gpu(id="x", model="NVIDIA L4"), "nvidia"),
        (Gpu(id="x", vendor="acme", model="AMD lookalike"), "acme"),
        (Gpu(id="x", model="Widget"), None),
    ],
)
def test_a_declared_card_takes_its_vendor_from_its_type_or_name(plug, card, vendor):
    plug()
    assert [(gpu.id, gpu.vendor, gpu.declared) for gpu in read_cards([card]).gpus] == [("x", vendor, True)]


@pytest.mark.parametrize(
    "names", [{"id": "GPU-AAAA"}, {"id": "00000000:0A:00.0"}, {"id": "mine", "pci_address": "0a:00.0"}]
)
def test_a_declaration_is_laid_over_the_probed_card_key_by_key(names):
    (gpu,) = lay_over([Gpu(**names, memory_mib=100, power_w=0)], [PROBED])
    assert gpu == Gpu(**{**vars(PROBED), "memory_mib": 100, "power_w": 0, "declared": True})


def test_a_declaration_can_name_a_card_without_a_uuid_and_overrule_its_problem(plug):
    plug(BareDevice("0000:01:00.0", "nouveau"))
    assert read_cards([Gpu(id="0000:01:00.0", memory_mib=1)]).gpus[0].problem
    reading = read_cards([Gpu(id="mine", pci_address="01:00.0", problem="")])
    assert ([(gpu.id, gpu.problem) for gpu in reading.gpus], reading.warnings) == ([("mine", None)], ())


def test_capacity_is_the_whole_machines():
    cpus, memory_mib = read_capacity()
    assert cpus == len(re.findall(r"(?m)^cpu\d", Path("/proc/stat").read_text()))
    assert memory_mib == int(re.search(r"MemTotal: +(\d+)", Path("/proc/meminfo").read_text())[1]) // 1024
