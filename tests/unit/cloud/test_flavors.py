import pytest
from ansible.errors import AnsibleFilterError
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.filter.flavor_gpu import flavor_gpu
from ansible_collections.gpufleet.llm.plugins.filter.pick_flavor import pick_flavor
from ansible_collections.gpufleet.llm.plugins.plugin_utils._cloud.card_words import SIZES

ALIAS = "pci_passthrough:alias"


def flavor(name, specs=None, ram=120, disk=50, vcpus=12, **more):
    specs = {ALIAS: specs} if isinstance(specs, str) else specs or {}
    return dict(id=f"id-{name}", name=name, vcpus=vcpus, ram=ram * 1024, disk=disk, extra_specs=specs, **more)


@pytest.mark.parametrize(
    ("record", "model", "count", "memory"),
    [
        (flavor("a100-180", ram=180), "A100", None, None),
        (flavor("l4-90", ram=90), "L4", None, None),
        (flavor("l40s-48", ram=48), "L40S", None, None),
        (flavor("rtx5000-28", ram=28), "RTX 5000", None, None),
        (flavor("n3-RTX-A6000x2"), "RTX A6000", 2, None),
        (flavor("n3-H100-SXM5x8"), "H100", 8, None),
        (flavor("n3-A100-80Gx4-NVLink"), "A100", 4, 80),
        (flavor("n3-RTX-PRO6000-SEx8"), "RTX PRO 6000", 8, None),
        (flavor("nvt4-a16-ram32-disk50-perf1", ram=32), "T4", None, None),
        (flavor("nva2-a4-ram16-disk0", ram=16), "A2", None, None),
        (flavor("gpu-su-a100sxm4.2"), "A100", 2, None),
        (flavor("gpu.2.4gpu"), None, 4, None),
        (flavor("GL2.8-32768-0-1GPU"), None, 1, None),
        (flavor("g.2xa100-40gb"), "A100", 2, 40),
        (flavor("gpu-a100-80gb", disk=80), "A100", None, 80),
        (flavor("gpu-a100-80", disk=80), "A100", None, None),
        (flavor("gpu-a100-80"), "A100", None, 80),
        (flavor("gpu-a100-12c-40gb-80gb", ram=40, disk=80), "A100", None, None),
        (flavor("gpu-4090-48gb", ram=48), "RTX 4090", None, None),
        (flavor("gpu-4090-24-64", vcpus=24, ram=64), "RTX 4090", None, None),
        (flavor("mig.a100-1g.10gb"), "A100", None, 10),
        (flavor("gpu.vram24.large"), None, None, 24),
        (flavor("g1-8gb-c4-32gb", {"resources:VGPU": "1"}, ram=32), None, 1, 8),
        (flavor("gpularge.48gb", ram=48), None, None, None),
        (flavor("g.6000ada"), "RTX 6000 Ada", None, None),
        (flavor("big", "rtx3090ti:2, rtx3090ti-audio:2, mlx5_vf:1"), "RTX 3090 Ti", 2, None),
        (flavor("big", "A100_80GB_PCIe"), "A100", 1, 80),
        (flavor("big", "amd-mi300x:8"), "MI300X", 8, None),
        (flavor("gpu.big", "accelerator:2"), None, 2, None),
        (flavor("gpu-t4", "a10:1"), "A10", 1, None),
        (flavor("big", {"resources1:VGPU": "1", "trait1:CUSTOM_NVIDIA_A40_12Q": "required"}), "A40", 1, 12),
        (flavor("big", {"resources:CUSTOM_GPU_H200": 4}), "H200", 4, None),
        (flavor("big", {"info:gpu:name": "2 * NVIDIA V100 / 2 * 32G"}), "V100", 2, 32),
        (flavor("big", {"gpu_model": "L40", "gpu_count": "2", "gpu_memory": "49152"}), "L40", 2, 48),
        (flavor("SCS-16V-64_2xGNa-108-80h_ib"), "A100", 2, 80),
        (flavor("SCS-8V:32:100-GNl:58"), "L4", 1, None),
        (flavor("other", {"scs:name-v2": "SCS-4V-16_gA2"}), None, 1, None),
    ],
    ids=lambda value: value["name"] if isinstance(value, dict) else "",
)
def test_a_flavor_says_only_what_its_record_says(record, model, count, memory):
    assert flavor_gpu(record) == {"gpu": True, "model": model, "count": count, "memory_gib": memory}


@pytest.mark.parametrize(
    "record",
    [
        *map(flavor, ("a2-ram4-disk20", "a16-ram64", "t4.small", "p4.2xlarge", "m10", "c8-nogpu", "c8.no-gpu")),
        *map(flavor, ("c8-0gpu", "SCS-4V-16-50_a2", "amd.epyc.16", "c2-4096")),
        flavor("net", "nvidia-connectx7:2"),
        flavor("plain", {"resources:VGPU": "0", "trait:CUSTOM_GPU": "forbidden"}),
        flavor("plain", {"aggregate_instance_extra_specs:gpu": "false"}),
        {"name": "bare", "extra_specs": None},
    ],
    ids=lambda record: record["name"],
)
def test_what_only_looks_like_a_card_is_none(record):
    assert flavor_gpu(record) == {"gpu": False, "model": None, "count": None, "memory_gib": None}


@given(
    st.sampled_from(sorted(SIZES)), st.sampled_from("-_. "), st.integers(1, 8), st.sampled_from([str.lower, str.upper])
)
def test_every_known_card_reads_back_in_any_spelling(model, gap, count, case):
    name = case(gap.join(["gpu", *model.split(), f"{SIZES[model][-1]}gb", f"x{count}"]))
    expected = {"gpu": True, "model": model, "count": count, "memory_gib": SIZES[model][-1]}
    assert flavor_gpu(flavor(name, ram=500)) == expected


VALUES = st.none() | st.integers() | st.floats() | st.text("agpux0124:,-. ")


@given(VALUES, VALUES, st.dictionaries(st.sampled_from([ALIAS, "resources:VGPU", "gpu_memory", "gpus"]), VALUES))
def test_any_record_is_read(name, ram, specs):
    assert flavor_gpu({"name": name, "ram": ram, "extra_specs": specs})["gpu"] in (True, False)


CATALOGUE = [
    flavor("cpu"),
    flavor("off", "rtx4090-24g:1", is_disabled=True),
    flavor("off-too", {ALIAS: "rtx4090-24g:1", "OS-FLV-DISABLED:disabled": "True"}),
    flavor("4090-big", "rtx4090-48g:1"),
    flavor("a100-unknown", "a100:1", vcpus=2),
    flavor("a100-small", "a100-40g:1", vcpus=30),
    flavor("a100-pair", "a100-80g:2", vcpus=4),
    flavor("a100-fat", "a100-80g:1", vcpus=16),
    flavor("a100-lean", "a100-80g:1", vcpus=8),
    flavor("new", "gpu_z900:1"),
]


@pytest.mark.parametrize(
    ("preference", "options", "chosen"),
    [
        (["4090-24", "a5000", "a100-80"], {}, "a100-lean"),
        ([4090, "a100"], {}, "4090-big"),
        ("a10, A100 40GB", {}, "a100-small"),
        (["a100-80x2"], {}, "a100-pair"),
        (["z900"], {}, "new"),
        (["a100"], {"flavor": "id-cpu"}, "cpu"),
        (["h100"], {"default_flavor": "cpu"}, "cpu"),
        (["a100"], {"default_flavor": "new", "fallback": False}, "new"),
        (["a100"], {"quota": {"gpus": -1, "gpu_h100": 0, "gpu_memory": 0}}, "a100-lean"),
    ],
)
def test_the_preference_ranks_flavors_whatever_their_order(preference, options, chosen):
    for catalogue in (CATALOGUE, CATALOGUE[::-1]):
        assert pick_flavor(catalogue, preference, **options)["name"] == chosen


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"preference": ["h100"]},
            r"no flavor matches h100. The GPU flavors are 4090-big \(1 × RTX 4090 48 GiB\), a100",
        ),
        ({"flavor": "off-too"}, "is disabled"),
        ({"flavor": "a100-leen"}, 'Did you mean "a100-lean"'),
        ({"preference": ["a100"], "fallback": False}, "default_flavor: is required"),
        ({"default": "cpu"}, 'Did you mean "default_flavor"'),
        ({"flavor": "a100-pair", "quota": {"GPU": {"limit": 4, "in_use": 3}}}, "2 of the quota GPU, which has 1 left"),
        ({"flavor": "a100-lean", "quota": {"nvidia_a100": 0}}, "quota nvidia_a100"),
    ],
)
def test_a_choice_that_cannot_be_made_says_why(options, message):
    with pytest.raises(AnsibleFilterError, match=message):
        pick_flavor(CATALOGUE, **options)


def test_a_modules_whole_result_is_refused():
    with pytest.raises(AnsibleFilterError, match="expected a list of flavor records, got a mapping"):
        pick_flavor({"flavors": CATALOGUE}, ["a100"])
