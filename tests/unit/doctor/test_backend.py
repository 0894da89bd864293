import pytest

from .logs import (
    CPU,
    CPU_BACKEND,
    CUDA,
    CUDA_BACKEND,
    LAUNCH,
    NEW_LAUNCH,
    OLD_LAUNCH,
    ROCM,
    config,
    listening,
    offloaded,
    plan,
    read,
    say,
    weights,
)

LOST = "ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected"
CONTEXT = "cuda driver library failed to get device context {}" + say("error looking up nvidia GPU memory")
NO_LAYERS = say("load", 'request="{Operation:commit GPULayers:[] MainGPU:0}"')

LOGS = {
    "nothing": ([], "unknown", None),
    "a GPU beside a CPU line": ([CUDA, CPU], "gpu", None),
    "a whole load": ([CUDA, LAUNCH, offloaded(29), weights("CPU_Mapped"), weights("CUDA0")], "gpu", None),
    "a load whose start is gone": ([offloaded(29), weights("ROCm0")], "gpu", None),
    "a count with no GPU buffers": ([CUDA, OLD_LAUNCH, offloaded(29), weights("CPU")], "cpu", "backend_libs_missing"),
    "pinned memory is the host's": (
        [CUDA, LAUNCH, CUDA_BACKEND, offloaded(0), weights("CUDA_Host")],
        "cpu",
        "vram_short",
    ),
    "a forced count without a GPU": ([CPU, LAUNCH, offloaded(29)], "cpu", "unexplained"),
    "a CPU load whose start is gone": ([LAUNCH, NO_LAYERS, offloaded(0), weights("CPU")], "cpu", "unexplained"),
    "no layer planned": ([CUDA, plan(0), OLD_LAUNCH, CPU_BACKEND, weights("CPU")], "cpu", "vram_short"),
    "no layer placed": ([CUDA, LAUNCH, CUDA_BACKEND, NO_LAYERS, offloaded(0)], "cpu", "vram_short"),
    "no backend to place on": ([CUDA, LAUNCH, CPU_BACKEND, NO_LAYERS, offloaded(0)], "cpu", "backend_libs_missing"),
    "backends still loading": ([CUDA, LAUNCH, CPU_BACKEND], "gpu", None),
    "a split plan": ([CUDA, plan(20), OLD_LAUNCH], "partial", "vram_short"),
    "an earlier load's plan": ([CUDA, LAUNCH, plan(20), LAUNCH], "gpu", None),
    "num_gpu of zero": ([CUDA, plan(0, 0), OLD_LAUNCH, weights("CPU")], "cpu", "layers_limited"),
    "num_gpu met": ([CUDA, NEW_LAUNCH.replace("-c", "-ngl 9 -c"), offloaded(9)], "partial", "layers_limited"),
    "a trial run before the load": ([CUDA, NEW_LAUNCH, offloaded(3), offloaded(29), weights("CUDA0")], "gpu", None),
    "experts spilled": (
        [CUDA, NEW_LAUNCH, "common_params_fit_impl:   - CUDA0 (L4): 29 layers ( 8 overflowing)", offloaded(29)],
        "partial",
        "vram_short",
    ),
    "only CPU runners": ([say("Dynamic LLM libraries", "runners=[cpu]"), CUDA], "cpu", "backend_libs_missing"),
    "an old driver and no backend for it": (
        [say("old CUDA driver detected - please upgrade"), CUDA, plan(29), OLD_LAUNCH, CPU_BACKEND, weights("CPU")],
        "cpu",
        "driver_too_old",
    ),
    "lost at a load": ([CUDA, LAUNCH, LOST, offloaded(29), weights("CPU")], "cpu", "access_revoked"),
    "lost, with the start gone": ([CONTEXT.format(800)], "cpu", "access_revoked"),
    "lost after a suspend": ([CUDA, offloaded(29), CONTEXT.format(999)], "cpu", "uvm_unavailable"),
    "lost and back": ([CUDA, CONTEXT.format(800), LAUNCH, offloaded(29), weights("CUDA0")], "gpu", None),
    "a full card is not a lost one": ([CUDA, CONTEXT.format(2), "CUDA error: out of memory"], "gpu", None),
    "a slow refresh is no loss": ([CUDA, say("x", 'error="failed to finish discovery before timeout"')], "gpu", None),
    "one library's failure in discovery": ([LOST, CUDA], "gpu", None),
    "another vendor's failure": ([ROCM, LOST], "gpu", None),
    "a crash on a wrong override": (
        [config(HSA_OVERRIDE_GFX_VERSION="11.0.0"), ROCM, LAUNCH, offloaded(29), "ROCm error: invalid device function"],
        "cpu",
        "wrong_override",
    ),
    "rocBLAS without devices": (
        [ROCM, OLD_LAUNCH, "rocBLAS error: Could not initialize Tensile host: No devices found"],
        "cpu",
        "device_permissions",
    ),
    "0.1.10 on a GPU": (
        ["2023/11/20 09:00:00 llama.go:9: 8000 MB VRAM available, loading up to 40 GPU layers"],
        "gpu",
        None,
    ),
    "0.1.10 falling back": (
        [
            "2023/11/20 09:00:00 llama.go:9: 8000 MB VRAM available, loading up to 40 GPU layers",
            "CUDA error 222 at ggml-cuda.cu:1: the provided PTX was compiled with an unsupported toolchain.",
            "2023/11/20 09:00:01 llama.go:9: starting llama runner",
        ],
        "cpu",
        "driver_too_old",
    ),
    "0.1.24 on a GPU": ([say("CUDA Compute Capability detected: 7.5")], "gpu", None),
    "0.1.24 without AVX": (
        [say("Radeon GPU detected"), say("CPU does not have AVX or AVX2, disabling GPU support.")],
        "cpu",
        "cpu_lacks_avx",
    ),
    "0.1.27 with an old Radeon": ([say("AMD GPU too old, falling back to CPU gfx802")], "cpu", "gfx_unsupported"),
    "0.1.30 rejecting": ([say("amdgpu [0] gfx1034 is not supported by /r [gfx1030]")], "cpu", "gfx_needs_override"),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_alone_tells(name):
    lines, backend, cause = LOGS[name]
    got = read(*lines)
    assert (got.backend, got.cause) == (backend, cause)


@pytest.mark.parametrize(
    ("lines", "shares", "backend"),
    [
        ([CUDA], [100, 100], "gpu"),
        ([CUDA, offloaded(29)], [100, 60], "partial"),
        ([CUDA, offloaded(29)], [0, 60, 100], "cpu"),
        ([CPU], [100], "cpu"),
        ([], [100], "unknown"),
        ([], [0], "cpu"),
    ],
)
def test_ps_can_only_make_the_answer_worse(lines, shares, backend):
    assert read(*lines, ps={"models": [{"size": 100, "size_vram": share} for share in shares]}).backend == backend


def test_nvml_failing_only_in_the_container_is_a_loss_before_the_log_shows_it():
    got = read(CUDA, runs_in="docker", host={"container_nvml_error": "Failed to initialize NVML: Unknown Error"})
    assert (got.backend, got.cause) == ("cpu", "access_revoked")


def test_a_failed_load_makes_gpu_uncertain():
    got = read(CUDA, LAUNCH, say("error loading llama server", 'error="bad magic"'))
    assert (got.backend, got.certain, got.fix.steps) == ("gpu", False, ())


def test_unknown_names_a_suspect_but_offers_no_fix():
    got = read(listening("0.9.0"), say("cuda driver library init failure: 802"))
    assert (got.backend, got.cause, got.fix.steps) == ("unknown", None, ())
    assert "fabric_manager_missing" in got.summary
    assert got.needs
