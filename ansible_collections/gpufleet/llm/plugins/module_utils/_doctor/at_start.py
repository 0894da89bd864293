"""Why a start found no GPU."""

from __future__ import annotations

from collections.abc import Iterator

from . import amd, gfx, nvidia, vulkan
from .evidence import Evidence
from .finding import RESTART, Finding
from .settings import forced_library, missing_libraries

_CHECKS = {"nvidia": nvidia.findings, "amd": amd.findings, "intel": vulkan.intel_findings}
_NVIDIA_SIGNS = ("cuda_too_old", "cuda_not_built", "driver_too_old", "cuda_mismatch", "cuda_unknown")
_AMD_SIGNS = ("gfx_rejected", "gfx_seen", "rocm_missing", "kfd_missing", "kfd_refused", "amd_filtered", "found_amd")


def expected_vendors(evidence: Evidence) -> list[str]:
    """Whose card the server should use, likeliest first."""
    container, log = evidence.container, evidence.log
    cards = [card for card in evidence.cards or () if card.vendor]
    own = ["nvidia"] if container.asks_for_nvidia else []
    own += ["amd"] if container.rocm_image or container.has_device("/dev/kfd") else []
    runtime = ["nvidia"] if evidence.in_container and "nvidia" in (evidence.docker_runtimes or ()) else []
    if cards:
        best = [card.vendor or "" for card in cards if not card.integrated] or [card.vendor or "" for card in cards]
        # Intel's integrated graphics often go unmarked, and are never the card that was meant.
        best = [vendor for vendor in best if vendor != "intel"] or best
        meant = [vendor for vendor in own if evidence.cards_of(vendor)]
        return meant or list(dict.fromkeys([vendor for vendor in runtime if vendor in best] + best))
    if own or runtime:
        return own or runtime
    amd_first = (log.last(*_AMD_SIGNS) or gfx.OVERRIDE in evidence.env) and not log.last(*_NVIDIA_SIGNS)
    return ["amd", "nvidia"] if amd_first else ["nvidia", "amd"]


def _any_vendor(evidence: Evidence) -> Iterator[Finding]:
    if line := evidence.log.last("timeout"):
        yield Finding("discovery_timeout", (line.text,), (RESTART,))
    yield from forced_library(evidence, None)
    yield from missing_libraries(evidence, None)


def findings(evidence: Evidence) -> tuple[str | None, list[Finding]]:
    """The vendor concerned and all that is wrong for it, the cause first."""
    if evidence.cards == [] and not evidence.log.last(*_NVIDIA_SIGNS, *_AMD_SIGNS, "igpu_dropped", "igpu_small"):
        return None, [Finding("no_gpu", ("The host lists no GPU.",))]
    if line := evidence.log.last("no_avx"):
        return None, [Finding("cpu_lacks_avx", (line.text,))]
    vendors = expected_vendors(evidence)
    found = [(vendor, list(_CHECKS[vendor](evidence))) for vendor in vendors if vendor in _CHECKS]
    general = list(_any_vendor(evidence))
    only = vendors[0] if len(vendors) == 1 else None
    # A certain finding of any vendor comes before the best guess.
    for certain in (True, False):
        for vendor, its in (*found, (only, general)):
            if any(not (certain and finding.needs) for finding in its):
                return vendor, _ranked(its)
    return only, []


def _ranked(found: list[Finding]) -> list[Finding]:
    """Certain ones first, except that an unconfirmed toolkit still comes before the request that needs it."""
    return sorted(found, key=lambda finding: bool(finding.needs) and finding.cause != "toolkit_missing")
