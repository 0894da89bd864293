"""Ollama's versions, and what each asks of a machine."""

from __future__ import annotations

import re

Version = tuple[int, ...]
NEWEST: Version = (999,)

# From discover/runner.go, envconfig/config.go and the Dockerfile at each tag.
RUNNER_DISCOVERY: Version = (0, 12, 4)  # a subprocess finds the cards, and rejects them in silence
VULKAN_OPT_IN: Version = (0, 12, 11)
LLAMA_SERVER: Version = (0, 30, 0)  # Vulkan is on and integrated GPUs are off by default

OLDEST_COMPUTE_CAPABILITY = 5.0
# (since, for compute capabilities below, oldest driver branch), from discover/cuda_compat.go
# and the oldest CUDA runtime in the Dockerfile.
_DRIVER_FLOORS = (
    ((0, 30, 0), 7.0, 570),
    ((0, 30, 11), 99.0, 550),
    ((0, 9, 3), 99.0, 525),
    ((0,), 99.0, 450),
)


def parse_version(text: str | None) -> Version | None:
    """None for anything that names no release, such as `latest` or a source build's 0.0.0."""
    found = re.search(r"(?<![0-9.])([0-9]{1,3})\.([0-9]{1,3})(?:\.([0-9]{1,3}))?", (text or "")[:200])
    version = tuple(int(part or 0) for part in found.groups()) if found else ()
    return version if any(version) else None


def oldest_driver(version: Version, compute_capability: float | None) -> int:
    """The oldest NVIDIA driver branch that this release runs on."""
    capability = compute_capability or 9.0
    return max(branch for since, below, branch in _DRIVER_FLOORS if version >= since and min(capability, 98) < below)
