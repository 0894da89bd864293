import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.cards import Gpu
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes import cpu_power
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.islands import parse_matrix, with_islands


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFLEET_SYSFS", str(tmp_path))

    def files(folder, **values):
        (tmp_path / "class" / folder).mkdir(parents=True, exist_ok=True)
        for name, value in values.items():
            (tmp_path / "class" / folder / name).write_text(f"{value}\n")

    return files


def test_packages_are_summed_across_a_counters_wrap_and_their_parts_are_not_counted_again(write, monkeypatch):
    zones = {"intel-rapl:0": "package-0", "intel-rapl:1": "package-1", "intel-rapl:0:0": "core", "intel-rapl:2": "psys"}
    for zone, name in zones.items():
        write(f"powercap/{zone}", name=name, energy_uj=900_000_000, max_energy_range_uj=1_000_000_000)
    monkeypatch.setattr(cpu_power.time, "monotonic", lambda: 0)
    meter = cpu_power.CpuPower()
    for zone in zones:
        write(f"powercap/{zone}", energy_uj=60_000_000 if zone == "intel-rapl:1" else 980_000_000)
    monkeypatch.setattr(cpu_power.time, "monotonic", lambda: 2)
    assert meter.read() == (80 + 160) / 2


def test_without_rapl_only_a_packages_sensor_counts(write):
    write("hwmon/hwmon0", name="power_meter", power1_input=900_000_000)
    assert cpu_power.CpuPower().read() is None
    write("hwmon/hwmon1", name="amd_hsmp_hwmon", power1_input=120_000_000)
    assert cpu_power.CpuPower().read() == 120


def test_the_matrix_tells_which_cards_are_linked():
    matrix = (
        "\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\x1b[0m\n"
        "GPU0\t X \tNV12\tSYS\tPIX\t0-15\t0\nGPU1\tNV12\t X \tSYS\tSYS\t0-15\t0\nGPU2\tSYS\tSYS\t X \tSYS\t16-31\t1\n"
        "NIC0\tPIX\tSYS\tSYS\t X \n\nLegend:\n  X    = Self\n  NV#  = Connection traversing a bonded set of # NVLinks\n"
    )
    assert parse_matrix(matrix) == {0: [1], 1: [0], 2: []}


@pytest.mark.parametrize(
    ("peers", "islands"),
    [
        ({"A": ["b"], "B": ["a"], "C": ["d"], "D": []}, ["nvlink0", "nvlink0", "nvlink1", "nvlink1"]),
        ({"A": ["b"], "C": ["d"], "B": ["c"]}, ["nvlink0"] * 4),
        ({"A": ["switch-1"], "B": [None], "C": [], "D": ["switch-2"]}, ["nvlink0", "nvlink0", None, "nvlink0"]),
    ],
)
def test_cards_that_links_or_switches_join_are_one_island(peers, islands):
    gpus = [Gpu(id=name, pci_address=name.lower()) for name in "ABCD"]
    assert [gpu.island for gpu in with_islands(gpus, peers)] == islands
