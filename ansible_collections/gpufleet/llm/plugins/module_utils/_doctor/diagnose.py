"""Is this Ollama on the GPU; if not, why, and what mends it?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from . import after_start, at_start
from .backend import BackendVerdict, find_backend
from .causes import CAUSES
from .evidence import Evidence
from .finding import RESTART, Finding
from .fixes import make_fix
from .result import Diagnosis
from .settings import NEED_CARDS, NEED_LIBRARIES

_LONGEST_QUOTE = 600
_NEED_START = "The log from the server's start: restart Ollama, load a model, and read the log again."
_ONLY_DECLARED = "it finds none of the cards, which are only declared in gpufleet_gpus"
_CHECK_DECLARED = "Check that the declared cards exist, and that their driver is loaded."
_HINTS = ("discovery_failed", "cuda_no_device", "cuda_too_old", "cuda_code", "init_failed", "gpu_error", "load_failed")


def _quotes(*lines: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(it if len(it) <= _LONGEST_QUOTE else it[:_LONGEST_QUOTE] + "…" for it in lines))


def _missing(evidence: Evidence) -> Iterator[str]:
    if not evidence.log.discovery:
        yield _NEED_START
    if evidence.cards is None:
        yield NEED_CARDS
    elif any(card.declared for card in evidence.cards):
        yield "Whether the declared cards exist: no probe has seen them."
    if evidence.in_container and not evidence.container.known:
        yield "The container's settings (docker inspect)."
    if (
        evidence.cards_of("amd")
        and evidence.env.get("CUDA_VISIBLE_DEVICES")
        and not evidence.env.get("HIP_VISIBLE_DEVICES")
    ):
        yield "A start without CUDA_VISIBLE_DEVICES, which ROCm obeys too unless HIP_VISIBLE_DEVICES is set."
    if evidence.libraries is None:
        yield NEED_LIBRARIES
    yield "The log of a start and a model load with OLLAMA_DEBUG=1."


def _only_declared(evidence: Evidence) -> bool:
    """Whether nothing but the user's word says that there is a card."""
    cards = evidence.cards or ()
    return bool(cards) and not evidence.log.gpus and all(card.declared and not card.driver for card in cards)


def _unexplained(evidence: Evidence) -> Finding:
    hints = tuple(line.text for line in evidence.log.all(*_HINTS)[-3:])
    if _only_declared(evidence):
        return Finding("unexplained", hints, steps=(_CHECK_DECLARED,), needs=tuple(_missing(evidence)))
    # A server that started before its driver looks just like this.
    actions = (RESTART,) if evidence.cards and evidence.log.discovery and not evidence.log.gpus else ()
    return Finding("unexplained", hints, actions, needs=tuple(_missing(evidence)))


def _explain(evidence: Evidence, verdict: BackendVerdict) -> tuple[str | None, list[Finding]]:
    log = evidence.log
    if log.gpus or verdict.loss or verdict.backend == "partial":
        return after_start.findings(evidence, verdict)
    vendor, findings = at_start.findings(evidence)
    if findings or log.discovery:
        return vendor, findings
    # With the start gone, a load on the CPU may also mean that no GPU was ever found.
    vendor, findings = after_start.findings(evidence, verdict)
    return vendor, [finding for finding in findings if finding.cause != "vram_short" and not finding.needs]


def _healthy(evidence: Evidence, verdict: BackendVerdict) -> Diagnosis:
    log = evidence.log
    names = ", ".join(gpu.name or gpu.library or "" for gpu in log.gpus) or "the GPU"
    failed = log.all("load_failed")[-1:]
    if failed:
        summary = f"Ollama found {names}, but its latest model load failed."
    elif log.last("offloaded", "weights"):
        summary = f"Ollama runs on {names}."
    else:
        summary = f"Ollama found {names}. The log shows no model load since."
    proof = _quotes(*verdict.proof, *(line.text for line in failed))
    needs = ("A model load that succeeds.",) if failed else ()
    return Diagnosis("gpu", None, summary, not failed, evidence.version, log.gpus, proof, needs)


def _unknown(evidence: Evidence) -> Diagnosis:
    """No cause and no fix, but a fault that is plain to see is still worth telling."""
    summary = "The log shows neither what this start of Ollama found nor where a model went."
    if evidence.models:
        summary += " /api/ps says GPU, which it also does when the runner has fallen back."
    suspect = next((finding for finding in at_start.findings(evidence)[1] if not finding.needs), None)
    if suspect:
        summary += f" If it is on the CPU, the likely reason is that {CAUSES[suspect.cause].summary} ({suspect.cause})."
    proof = _quotes(*suspect.proof) if suspect else ()
    return Diagnosis("unknown", None, summary, False, evidence.version, evidence=proof, needs=(_NEED_START,))


def diagnose(evidence: Mapping[str, Any]) -> Diagnosis:
    """Every key is optional, and a value of the wrong shape counts as not known."""
    known = Evidence(evidence)
    verdict = find_backend(known)
    if verdict.backend == "gpu":
        return _healthy(known, verdict)
    if verdict.backend == "unknown":
        return _unknown(known)

    vendor, findings = _explain(known, verdict)
    findings = findings or [_unexplained(known)]
    first = findings[0]
    where = "runs partly on the CPU" if verdict.backend == "partial" else "runs on the CPU"
    if verdict.loss:
        where = "found a GPU but can no longer use it"
    doubt = "probably " if first.needs and first.cause != "unexplained" else ""
    why = _ONLY_DECLARED if first.cause == "unexplained" and _only_declared(known) else CAUSES[first.cause].summary
    certain_proof = (line for finding in findings[1:] if not finding.needs for line in finding.proof)
    return Diagnosis(
        backend=verdict.backend,
        cause=first.cause,
        summary=f"Ollama {where}: {doubt}{why}.",
        certain=not first.needs,
        version=known.version,
        gpus=known.log.gpus,
        evidence=_quotes(*first.proof, *certain_proof, *verdict.proof),
        needs=first.needs,
        fix=make_fix(findings, known, vendor),
    )
