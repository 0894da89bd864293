import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.module_utils._model.cards import Gpu, GpuProcess
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain, read
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.isolation import JobResult
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.kfd_topology import gfx_name, parse_topology
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.names import name_in_pci_ids
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.nvidia_smi_output import (
    parse_listing,
    parse_report,
)
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.pci import PciDevice, normal_address
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.values import amount, whole
from tests.lab.cards import Mig, NvidiaCard
from tests.lab.cards_nvidia import smi_report

repeatable = settings(derandomize=True, max_examples=40, deadline=None, database=None)
CARD = NvidiaCard("GPU-aaaa", "0000:01:00.0", minor=0, processes=((7, 100),))
REPORT = smi_report(CARD, "580.95.05")
VALUES = [match.span(1) for match in re.finditer(r"<\w+>([^<]+)</", REPORT)]
PCI_IDS = """\
# A comment
10de  NVIDIA Corporation
\t20b0  GA100 [A100 SXM4 40GB]
# Another
\t2684  AD102 [GeForce RTX 4090]
\t\t10de 165b  Some board
1d94  Chengdu Haiguang IC Design Co., Ltd.
\t6210  KONGMING
\t\t1d94 6210  K100_AI
\t6211  Other chip
"""


@repeatable
@given(st.integers(0, 0xFFFFF), st.integers(0, 255), st.integers(0, 31), st.integers(0, 7))
def test_nvidias_and_the_kernels_spelling_of_an_address_agree(domain, bus, slot, function):
    kernel = f"{domain:04x}:{bus:02x}:{slot:02x}.{function}"
    assert normal_address(f"{domain:08X}:{bus:02X}:{slot:02X}.{function}") == normal_address(kernel) == kernel


@repeatable
@given(st.integers(0, 0xFFFF), st.integers(0, 0xFFFF))
def test_a_topology_location_is_a_pci_address(domain, location):
    (agent,) = parse_topology([JobResult({"properties": f"simd_count 4\ndomain {domain}\nlocation_id {location}"})])
    read_domain, bus, slot, function = (int(part, 16) for part in re.split("[:.]", agent.address))
    assert (read_domain, bus * 256 + slot * 8 + function) == (domain, location)


@repeatable
@given(st.sampled_from(VALUES), st.sampled_from(["N/A", "[N/A]", "[Not Supported]", "Unknown Error", ""]))
def test_any_value_of_a_report_may_be_missing(span, missing):
    gpu = parse_report(REPORT[: span[0]] + missing + REPORT[span[1] :], "[N/A], [N/A]", "", "")
    assert gpu.problem is None
    assert gpu.model in (CARD.model, None)
    assert gpu.memory_mib in (CARD.memory_mib, None)
    assert gpu.power_w in (CARD.power_w, None)
    assert read(Gpu, plain(gpu)) == gpu


@repeatable
@given(st.integers(0, len(REPORT.rstrip()) - 1))
def test_a_report_that_is_cut_short_is_no_card(length):
    assert parse_report(REPORT[:length], "", "", "") is None


@repeatable
@given(st.text(st.characters(max_codepoint=255)))
def test_a_process_name_cannot_break_a_report(name):
    assert parse_report(REPORT.replace("python", name), "", "", "").processes == (GpuProcess(7, 100),)


@repeatable
@given(st.text(st.characters(max_codepoint=255, exclude_characters="0123456789")))
def test_text_without_digits_holds_no_number_and_no_card(text):
    assert (whole(text), amount(f"{text} W", "W"), normal_address(text), parse_listing(text)) == (None, None, None, {})
    assert parse_topology([JobResult({"gpu_id": text, "properties": text})]) == []


def test_a_report_may_say_that_its_card_is_broken():
    assert "requires reset" in parse_report(REPORT.replace("31.50 W", "GPU requires reset"), "", "", "").problem


def test_mig_devices_without_their_uuids_are_a_problem():
    report = smi_report(NvidiaCard("GPU-aaaa", "0000:01:00.0", mig=(Mig("MIG-1"),)), "580.95.05")
    assert "MIG" in parse_report(report, "", "", "").problem


def test_a_hung_topology_node_keeps_its_place():
    nodes = [
        JobResult({"gpu_id": "7"}, "no answer", hung=True),
        JobResult({"gpu_id": "8", "properties": "simd_count 4"}),
    ]
    assert [agent.position for agent in parse_topology(nodes)] == [1]


@pytest.mark.parametrize(("version", "name"), [(90010, "gfx90a"), (90402, "gfx942"), (120001, "gfx1201"), (0, None)])
def test_gfx_versions_read_as_targets(version, name):
    assert gfx_name(version) == name


@pytest.mark.parametrize(
    ("vendor", "device", "name"),
    [
        (0x10DE, 0x2684, "GeForce RTX 4090"),
        (0x1D94, 0x6210, "K100_AI"),
        (0x1D94, 0x6211, "Other chip"),
        (0x10DE, 0x6210, None),
    ],
)
def test_pci_ids_gives_the_product(vendor, device, name):
    assert name_in_pci_ids(PCI_IDS, PciDevice("", vendor, device, subsystem=(vendor, device))) == name
