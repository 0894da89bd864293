"""Repairing one server: the least invasive repair first, each verified, and undone unless it has helped."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..._doctor.repairs import Repair, alters_server, fingerprint, helped, in_words, repairs_for
from ..._doctor.requests import RepairRequest
from ..._model.errors import GpufleetError
from ..._model.schema import plain
from ..converge.proposal import explain
from . import host_repairs
from .examine import Findings
from .records import Records
from .target import Alterable, Json, Target
from .verify import verify


class RepairPlan(NamedTuple):
    """The repairs to try in turn; without any, `outcome` is final."""

    repairs: list[Repair]
    outcome: str
    notes: list[str]


def diff(target: Target, repair: Repair) -> Json:
    before, after = target.preview(repair) if isinstance(target, Alterable) and alters_server(repair) else ("", "")
    after += "".join(f"# {in_words([action])}\n" for action in repair if not alters_server([action]))
    return {"before_header": target.name, "after_header": target.name, "before": before, "after": after}


def _failure(target: Target, found: Findings, repair: Repair) -> Json:
    mark = fingerprint(found.evidence, found.diagnosis, repair)
    return {"server": target.key, "fingerprint": mark, "lasting": alters_server(repair)}


def _obstacle(target: Target, repair: Repair) -> str | None:
    if why := target.why_not(repair) or host_repairs.why_not(repair):
        return why
    if isinstance(target, Alterable) and all(alters_server([action]) for action in repair):
        before, after = target.preview(repair)
        if before == after:
            return "That would rebuild the same thing."
    return None


def plan_repairs(target: Target, found: Findings, request: RepairRequest, records: Records) -> RepairPlan:
    """Changes nothing."""
    diagnosis = found.diagnosis
    if diagnosis.backend in ("gpu", "unknown"):
        return RepairPlan([], "healthy" if diagnosis.backend == "gpu" else "unknown", [])
    allowed, held_back = repairs_for(diagnosis, request, managed=target.managed)
    repairs, outcome, notes = [], "advice", []
    for repair in allowed:
        if not request.retry and _failure(target, found, repair) in records.failures:
            outcome = "not_helped"
            notes.append(f"Not tried again, since it did not help before: {in_words(repair)}. To insist, set retry.")
        elif why := _obstacle(target, repair):
            notes.append(f"Cannot {in_words(repair)}. {why}")
        else:
            repairs.append(repair)
    if not allowed and not held_back:
        notes.append("The doctor has no repair of its own for this.")
    return RepairPlan(repairs, outcome, notes + ([held_back] if held_back else []))


def _apply(target: Target, repair: Repair, records: Records) -> None:
    kinds = {action.kind for action in repair}
    if "register_runtime" in kinds:
        host_repairs.register_runtime(records.note)
    if isinstance(target, Alterable):
        if "reload_uvm" in kinds:
            host_repairs.reload_uvm(target, records.note)
        if alters_server(repair):
            return target.alter(repair, records.note)
    return target.restart()


def _try(
    target: Target, found: Findings, repair: Repair, seconds: int, records: Records, host: Callable[[], Json]
) -> Findings | str:
    """The new findings, or why it has not helped."""
    try:
        _apply(target, repair, records)
        after = verify(target, found, host(), seconds)
    except (GpufleetError, OSError) as error:
        return explain(error)
    return after if helped(found.diagnosis, after.diagnosis) else after.diagnosis.summary


def try_repairs(
    target: Target,
    found: Findings,
    plan: RepairPlan,
    request: RepairRequest,
    records: Records,
    host: Callable[[], Json],
) -> Json:
    """What has become of the server. The caller holds the records."""
    notes: list[str] = []
    result: Json = {"outcome": "not_helped", "changed": False, "before": plain(found.diagnosis, full=True)}
    try:
        for repair in plan.repairs:
            shown = diff(target, repair)
            if isinstance(target, Alterable):
                target.fetch(repair)
            result["changed"] = True
            after = _try(target, found, repair, request.ready_timeout, records, host)
            if isinstance(after, Findings):
                records.keep()
                notes.append(f"Repaired: {in_words(repair)}. {after.diagnosis.summary}")
                return {**after.about(target), **result, "outcome": "repaired", "notes": notes, "diff": shown}
            undone = ", and was undone" if alters_server(repair) else ""
            notes.append(f"Did not help{undone}: {in_words(repair)}. {after}")
            records.failures.append(_failure(target, found, repair))
            records.save()
            records.settle()
            if not target.refresh():
                target.restart()
                target.refresh()
    except (GpufleetError, OSError) as error:
        result.update(outcome="failed", error=f"{target.name}: {explain(error)}")
        notes.append(f"Failed: {explain(error)}")
    return {**found.about(target), **result, "notes": notes + plan.notes}
