"""Repairing one server: the least invasive repair first, each verified, and undone unless it has helped."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..._doctor.repairs import Repair, alters_server, fingerprint, helped, in_words, repairs_for
from ..._doctor.requests import Treatment
from ..._model.errors import GpufleetError
from ..._model.schema import plain
from ..converge.proposal import explain
from . import host_repairs
from .examine import Findings
from .records import Records
from .target import Alterable, Json, Patient
from .verify import verify


class Course(NamedTuple):
    """The repairs to try in turn; without any, `outcome` is final."""

    repairs: list[Repair]
    outcome: str
    notes: list[str]


def diff(patient: Patient, repair: Repair) -> Json:
    before, after = patient.preview(repair) if isinstance(patient, Alterable) and alters_server(repair) else ("", "")
    after += "".join(f"# {in_words([action])}\n" for action in repair if not alters_server([action]))
    return {"before_header": patient.name, "after_header": patient.name, "before": before, "after": after}


def _failure(patient: Patient, found: Findings, repair: Repair) -> Json:
    mark = fingerprint(found.evidence, found.diagnosis, repair)
    return {"server": patient.key, "fingerprint": mark, "lasting": alters_server(repair)}


def _obstacle(patient: Patient, repair: Repair) -> str | None:
    if why := patient.why_not(repair) or host_repairs.why_not(repair):
        return why
    if isinstance(patient, Alterable) and all(alters_server([action]) for action in repair):
        before, after = patient.preview(repair)
        if before == after:
            return "That would rebuild the same thing."
    return None


def prescribe(patient: Patient, found: Findings, treatment: Treatment, records: Records) -> Course:
    """Changes nothing."""
    diagnosis = found.diagnosis
    if diagnosis.backend in ("gpu", "unknown"):
        return Course([], "healthy" if diagnosis.backend == "gpu" else "unknown", [])
    allowed, held_back = repairs_for(diagnosis, treatment, managed=patient.managed)
    repairs, outcome, notes = [], "advice", []
    for repair in allowed:
        if not treatment.retry and _failure(patient, found, repair) in records.failures:
            outcome = "not_helped"
            notes.append(f"Not tried again, since it did not help before: {in_words(repair)}. To insist, set retry.")
        elif why := _obstacle(patient, repair):
            notes.append(f"Cannot {in_words(repair)}. {why}")
        else:
            repairs.append(repair)
    if not allowed and not held_back:
        notes.append("The doctor has no repair of its own for this.")
    return Course(repairs, outcome, notes + ([held_back] if held_back else []))


def _apply(patient: Patient, repair: Repair, records: Records) -> None:
    kinds = {action.kind for action in repair}
    if "register_runtime" in kinds:
        host_repairs.register_runtime(records.note)
    if isinstance(patient, Alterable):
        if "reload_uvm" in kinds:
            host_repairs.reload_uvm(patient, records.note)
        if alters_server(repair):
            return patient.alter(repair, records.note)
    return patient.restart()


def _try(
    patient: Patient, found: Findings, repair: Repair, seconds: int, records: Records, host: Callable[[], Json]
) -> Findings | str:
    """The new findings, or why it has not helped."""
    try:
        _apply(patient, repair, records)
        after = verify(patient, found, host(), seconds)
    except (GpufleetError, OSError) as error:
        return explain(error)
    return after if helped(found.diagnosis, after.diagnosis) else after.diagnosis.summary


def treat(
    patient: Patient, found: Findings, course: Course, treatment: Treatment, records: Records, host: Callable[[], Json]
) -> Json:
    """What has become of the server. The caller holds the records."""
    notes: list[str] = []
    result: Json = {"outcome": "not_helped", "changed": False, "before": plain(found.diagnosis, full=True)}
    try:
        for repair in course.repairs:
            shown = diff(patient, repair)
            if isinstance(patient, Alterable):
                patient.fetch(repair)
            result["changed"] = True
            after = _try(patient, found, repair, treatment.ready_timeout, records, host)
            if isinstance(after, Findings):
                records.keep()
                notes.append(f"Repaired: {in_words(repair)}. {after.diagnosis.summary}")
                return {**after.about(patient), **result, "outcome": "repaired", "notes": notes, "diff": shown}
            undone = ", and was undone" if alters_server(repair) else ""
            notes.append(f"Did not help{undone}: {in_words(repair)}. {after}")
            records.failures.append(_failure(patient, found, repair))
            records.save()
            records.settle()
            if not patient.refresh():
                patient.restart()
                patient.refresh()
    except (GpufleetError, OSError) as error:
        result.update(outcome="failed", error=f"{patient.name}: {explain(error)}")
        notes.append(f"Failed: {explain(error)}")
    return {**found.about(patient), **result, "notes": notes + course.notes}
