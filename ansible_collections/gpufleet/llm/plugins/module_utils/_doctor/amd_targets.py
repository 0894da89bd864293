"""Whether ROCm takes the cards' gfx targets, with the override that is in force."""

from __future__ import annotations

import re
from collections.abc import Iterator

from . import gfx, vulkan
from .evidence import Evidence
from .finding import Finding, set_env
from .log import attributes

_NEED_GFX = "The card's real gfx target (host.gpus, or rocminfo without the override)."
_NEED_VERSION = "Ollama's version: the supported targets differ by release."


def _rejected(evidence: Evidence) -> dict[str, str]:
    """Each target that the log turns down, with its line."""
    lines = evidence.log.all("gfx_rejected", "rocblas_failed")
    return {target: line.text for line in lines if (target := gfx.target_in(line.fields["gfx"]))}


def supported(evidence: Evidence) -> frozenset[str]:
    """The log knows this very build, which may be a distribution's; the table knows the official ones."""
    rejected, log = _rejected(evidence), evidence.log
    listed = {
        target
        for line in log.all("gfx_rejected")
        for names in re.findall(r"\[([^\[\]]*)\]", line.text)
        for name in names.split()
        if (target := gfx.target_in(name))
    }
    passed = {gfx.target_in(attributes(line).get("compute")) or "" for line in log.all("igpu_dropped")} - {""}
    return frozenset((listed or gfx.supported_targets(evidence.release)) | passed).difference(rejected)


def targets(evidence: Evidence) -> list[tuple[int, str]]:
    """(index, real target) of the cards that matter: the discrete ones, if there are any."""
    cards = [
        (at if card.number is None else card.number, card.gfx, card.integrated)
        for at, card in enumerate(evidence.cards_of("amd"))
        if card.gfx
    ]
    if not cards:
        coerced = gfx.override_target(evidence.env.get(gfx.OVERRIDE, ""))
        seen = [gfx.target_in(line.fields["gfx"]) for line in evidence.log.all("gfx_seen")]
        seen += [gfx.target_in(gpu.compute) for gpu in evidence.log.gpus]
        named = dict.fromkeys(it for it in (*_rejected(evidence), *seen) if it and it != coerced)
        cards = [(at, target, gfx.is_integrated(target)) for at, target in enumerate(named)]
    discrete = [card for card in cards if not card[2]]
    return [(index, target) for index, target, __ in discrete or cards]


def _fault(value: str, real: list[str], usable: frozenset[str]) -> str | None:
    target = gfx.override_target(value)
    if target is None:
        return "is not of the form 10.3.0"
    if target not in usable and gfx.is_known(target):
        return f"names {target}, which this Ollama does not support"
    if real and not any(gfx.same_family(it, target) for it in real):
        return f"names {target}, whose code {real[0]} cannot run"
    return None


def _respelt(value: str, usable: frozenset[str]) -> str | None:
    """The override that a wrong one was probably meant to be."""
    bare = value.strip("\"' ")
    meant = gfx.override_target(bare) or gfx.override_target(f"{bare}.0") or gfx.target_in(f"gfx{bare}".lower())
    target = gfx.runs_as(meant, usable) if meant else None
    return gfx.override_value(target) if target else None


def findings(evidence: Evidence) -> Iterator[Finding]:
    cards, usable, rejected = targets(evidence), supported(evidence), _rejected(evidence)
    real = [target for __, target in cards]
    logged = tuple(rejected[target] for target in real if target in rejected)
    proof = logged or tuple(f"This Ollama has no ROCm code for {it}." for it in dict.fromkeys(real) if it not in usable)
    needs = () if logged or evidence.release_known else (_NEED_VERSION,)
    wanted = gfx.overrides(cards, usable)
    value = evidence.env.get(gfx.OVERRIDE)
    fault = _fault(value, real, usable) if value else None
    overridden = any(said for name, said in evidence.env.items() if name.startswith(gfx.OVERRIDE))

    if real and not any(gfx.runs_as(target, usable) for target in real):
        if logged or all(map(gfx.is_known, real)):
            yield vulkan.switch(evidence, "gfx_unsupported", proof)._replace(needs=needs)
    elif value and fault:
        env = {gfx.OVERRIDE: None, **wanted} if real else {gfx.OVERRIDE: _respelt(value, usable)}
        said = (f"{gfx.OVERRIDE}={value} {fault}.", *rejected.values())
        yield Finding("wrong_override", said, (set_env(env),), needs=() if real else (_NEED_GFX,))
    # If a card that needs no override was passed over as well, something else is wrong.
    elif wanted and not overridden and (logged or usable.isdisjoint(real)):
        yield Finding("gfx_needs_override", proof, (set_env(wanted),), needs=needs)
