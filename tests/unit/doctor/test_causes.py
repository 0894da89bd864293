import re
from pathlib import Path

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.causes import CAUSES

from .logs import (
    ALL_GPUS,
    CPU,
    L4,
    config,
    container,
    listening,
    on_cpu,
    radeon,
    read,
    say,
)

OVERRIDE, IGPU = "HSA_OVERRIDE_GFX_VERSION", "OLLAMA_IGPU_ENABLE"
NODES = ("/dev/kfd", "/dev/dri")
ARC = {"vendor": "intel", "model": "Arc B580"}
DROPPED = say("dropping integrated GPU; to enable, set OLLAMA_IGPU_ENABLE=1", "library=Vulkan compute=0.0")
NO_ROCBLAS = say(
    "dropping ROCm device — no rocblas support for gfx target", 'gfx_target={} supported="map[gfx1102:true]"'
)
TIMEOUT = say("llama-server GPU discovery watchdog timed out")
SKIPPED = say("skipping CUDA device — compute capability not in compiled architectures", "cc={}")

# name: (cards, the rest of the evidence, cause, fix.env)
MACHINES = {
    "no card": ([], {}, "no_gpu", {}),
    "Kepler, which 0.13 does not log": ([{**L4, "compute_capability": "3.5"}], {}, "gpu_too_old", {}),
    "Kepler in 0.30": ([L4], {"lines": [SKIPPED.format(370)]}, "gpu_too_old", {}),
    "an impossible capability": (
        [L4],
        {"lines": [say("[0] CUDA GPU is too old. Compute Capability detected: 1.0")]},
        "unexplained",
        {},
    ),
    "Pascal on 550 in 0.30": (
        [{**L4, "compute_capability": "6.1", "driver_version": "550.90"}],
        {"version": "0.30.2", "lines": [SKIPPED.format(610)]},
        "driver_too_old",
        {},
    ),
    "535 before it was too old": ([L4], {"host": {"driver_version": "535.1"}}, "unexplained", {}),
    "535 after": ([L4], {"version": "0.31.0", "host": {"driver_version": "535.1"}}, "driver_too_old", {}),
    "no module": ([L4], {"host": {"kernel_modules": []}}, "driver_missing", {}),
    "no uvm": ([L4], {"host": {"kernel_modules": ["nvidia"]}}, "uvm_unavailable", {}),
    "off the bus": ([L4], {"host": {"nvml_error": "GPU is lost"}}, "gpu_lost", {}),
    "an upgraded driver": ([L4], {"lines": ["cuInit failed: 804"]}, "driver_mismatch", {}),
    "no toolkit": ([L4], {"container": container(), "host": {"container_toolkit": False}}, "toolkit_missing", {}),
    "CDI needs no hook": (
        [L4],
        {
            "container": container(DeviceRequests=[{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}]),
            "host": {"container_toolkit": False},
        },
        "unexplained",
        {},
    ),
    "the nvidia runtime is a request": ([L4], {"container": container(Runtime="nvidia")}, "unexplained", {}),
    "part of an inspect": ([L4], {"container": {"Config": {"Image": "ollama/ollama"}}}, "unexplained", {}),
    "ROCm's image on NVIDIA": ([L4], {"container": container("ollama/ollama:rocm")}, "wrong_image", {}),
    "no compute capability in the container": (
        [L4],
        {"container": container(DeviceRequests=ALL_GPUS), "env": {"NVIDIA_DRIVER_CAPABILITIES": "utility"}},
        "hidden_by_env",
        {"NVIDIA_DRIVER_CAPABILITIES": "utility,compute"},
    ),
    "a host's index in a container": (
        [L4, L4],
        {"container": container(DeviceRequests=[{"DeviceIDs": ["1"]}]), "env": {"CUDA_VISIBLE_DEVICES": "1"}},
        "hidden_by_env",
        {"CUDA_VISIBLE_DEVICES": None},
    ),
    "a library that does not exist": (
        [L4],
        {"lines": [], "env": ["OLLAMA_LLM_LIBRARY=cuda"]},
        "hidden_by_env",
        {"OLLAMA_LLM_LIBRARY": None},
    ),
    "a build for the CPU": ([L4], {"libraries": ["libggml-cpu-x64.so"]}, "backend_libs_missing", {}),
    "a declared card with the other vendor hidden": (
        [{**L4, "declared": True}],
        {"env": {"CUDA_VISIBLE_DEVICES": "GPU-aa11", "ROCR_VISIBLE_DEVICES": "-1", "OLLAMA_VULKAN": "0"}},
        "unexplained",
        {},
    ),
    "CUDA's variable on an AMD host": (
        [radeon("gfx1100")],
        {"env": {"CUDA_VISIBLE_DEVICES": "-1"}},
        "hidden_by_env",
        {"CUDA_VISIBLE_DEVICES": None},
    ),
    "CUDA's variable overruled by HIP's": (
        [radeon("gfx1100")],
        {"env": {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "0"}},
        "unexplained",
        {},
    ),
    "a library that a build for the CPU lacks": (
        [L4],
        {"env": {"OLLAMA_LLM_LIBRARY": "cuda_v12"}, "libraries": ["libggml-cpu-x64.so"]},
        "backend_libs_missing",
        {},
    ),
    "an iGPU beside the real card": (
        [radeon("gfx1036"), L4],
        {"version": "0.31.0", "lines": [DROPPED]},
        "unexplained",
        {},
    ),
    "a timeout": ([L4], {"version": "0.31.0", "lines": [TIMEOUT]}, "discovery_timeout", {}),
    "no kfd": ([radeon("gfx1100")], {"host": {"device_nodes": []}}, "driver_missing", {}),
    "rocm in the path is no tag": (
        [radeon("gfx1100")],
        {"container": container("rocm.example:5000/ollama/ollama", NODES)},
        "wrong_image",
        {},
    ),
    "an image of one's own": ([radeon("gfx1100")], {"container": container("me/llm", NODES)}, "unexplained", {}),
    "a runtime left over from another card": (
        [radeon("gfx1100")],
        {"container": container("ollama/ollama:rocm"), "host": {"docker_runtimes": {"nvidia": {}}}},
        "devices_not_passed",
        {},
    ),
    "no groups, in silence": ([radeon("gfx1100")], {"host": {"service_groups": ["ollama"]}}, "device_permissions", {}),
    "a silent rejection": ([radeon("gfx1032")], {}, "gfx_needs_override", {OVERRIDE: "10.3.0"}),
    "an override and a flag": (
        [radeon("gfx1103")],
        {"version": "0.32.0", "lines": [NO_ROCBLAS.format("gfx1103"), DROPPED]},
        "gfx_needs_override",
        {OVERRIDE: "11.0.2", IGPU: "1"},
    ),
    "an iGPU that Vulkan found": (
        [radeon("gfx90c")],
        {"version": "0.32.0", "lines": [DROPPED]},
        "igpu_skipped",
        {IGPU: "1"},
    ),
    "an iGPU that needs no flag": ([radeon("gfx1151")], {"version": "0.32.0"}, "unexplained", {}),
    "an iGPU turned off": ([radeon("gfx1151")], {"version": "0.32.0", "env": {IGPU: "0"}}, "igpu_skipped", {IGPU: "1"}),
    "a right override stays": ([radeon("gfx1031")], {"env": {OVERRIDE: "10.3.0"}}, "unexplained", {}),
    "another family's override": (
        [radeon("gfx1100")],
        {"env": {OVERRIDE: "10.3.0"}},
        "wrong_override",
        {OVERRIDE: None},
    ),
    "the card's own number": (
        [radeon("gfx1031")],
        {"env": {OVERRIDE: "10.3.1"}},
        "wrong_override",
        {OVERRIDE: "10.3.0"},
    ),
    "Vega, since dropped": ([radeon("gfx906")], {}, "gfx_unsupported", {"OLLAMA_VULKAN": "1"}),
    "a card newer than the table": ([radeon("gfx1300")], {}, "unexplained", {}),
    "Intel": ([ARC], {}, "vulkan_disabled", {"OLLAMA_VULKAN": "1"}),
}


@pytest.mark.parametrize("name", MACHINES)
def test_a_start_without_a_gpu_is_explained(name):
    cards, evidence, cause, env = MACHINES[name]
    got = on_cpu(*cards, **evidence)
    assert (got.backend, got.cause, got.fix.env) == ("cpu", cause, env)
    assert got.certain != bool(got.needs)


@pytest.mark.parametrize(
    ("value", "hides"),
    [
        ("-1", True),
        ("", True),
        ("all", True),
        ("2", True),
        ("GPU-bb", True),
        ("0", False),
        ("1,7", False),
        ("GPU-aa", False),
    ],
)
def test_visible_devices_are_held_against_the_cards(value, hides):
    assert (on_cpu(L4, L4, env={"CUDA_VISIBLE_DEVICES": value}).cause == "hidden_by_env") == hides


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([config(CUDA_VISIBLE_DEVICES="1")], "hidden_by_env"),
        ([config(HSA_OVERRIDE_GFX_VERSION="10.3")], "wrong_override"),
        ([DROPPED], "igpu_skipped"),
        ([], "unexplained"),
    ],
)
def test_what_needs_the_cards_is_uncertain_from_a_log_alone(lines, cause):
    got = read(*lines, CPU)
    assert (got.cause, got.certain) == (cause, False)
    assert any("host.gpus" in need for need in got.needs)


def test_a_debug_log_names_the_rejected_target():
    got = read(listening("0.13.0"), say("verifying if device is supported", "compute=gfx1031", "DEBUG"), CPU)
    assert got.fix.env == {OVERRIDE: "10.3.0"}


def test_every_cause_has_its_page():
    folder = Path(__file__).resolve().parents[3] / "docs" / "causes"
    assert {page.stem for page in folder.glob("*.md")} == {*CAUSES, "README"}
    assert set(re.findall(r"\]\((\w+)\.md\)", (folder / "README.md").read_text())) == set(CAUSES)
    for cause in CAUSES:
        assert re.findall(r"^## (.*)", (folder / f"{cause}.md").read_text(), re.M) == ["Symptom", "Why", "Fix"]
