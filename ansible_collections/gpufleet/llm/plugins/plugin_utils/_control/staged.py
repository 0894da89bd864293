"""The course of one change across nodes, from its start until it is made or undone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ...module_utils._model.orders import Answer, Order, Orders, ServerReport
from ...module_utils._model.server import Server
from ...module_utils._model.staging import COMMIT, ENDED, HALT, PREPARE, START, UNDO, WATCH, Stage, Staging
from .._plan.rollout.waves import Where

_DECIDE, _RECHECK, _OVER = "decide", "recheck", "over"
# The followers are looked at once a round trip, so the leader's wait is cut into pieces that grow.
_FIRST_WAIT_S, _MOST_TRIPS = 5, 30


def phase_of(batch: Mapping[str, Order]) -> str | None:
    return next(
        (it.stage.phase for it in batch.values() if isinstance(it, Orders) and it.stage and it.stage.staging), None
    )


@dataclass(frozen=True)
class StagedRun:
    staging: Staging
    prepared: Mapping[str, Orders]  # by node
    phase: str = PREPARE
    waited_s: float = 0
    has_started: bool = False
    is_made: bool = False
    is_overtaken: bool = False  # another run has ended it
    errors: tuple[tuple[str, str], ...] = ()  # each with its node
    reports: Mapping[Where, ServerReport] = field(default_factory=dict)

    def _restored(self, node: str) -> tuple[str, ...]:
        stage = self.prepared[node].stage
        return stage.restore if stage else ()

    @property
    def _wait_s(self) -> float:
        """Zero once it is overdue."""
        leader = self.prepared[self.staging.leader]
        timeout = next(it.ready_timeout for it in leader.instances if it.name == self.staging.name)
        if self.phase == _RECHECK and leader.stage:
            timeout = leader.stage.wait_s
        return min(max(_FIRST_WAIT_S, min(self.waited_s / 2, max(60, timeout / _MOST_TRIPS))), timeout - self.waited_s)

    @property
    def orders(self) -> dict[str, Orders]:
        """What is to be sent now; nothing once it is over."""
        names = {node: tuple(it.name for it in orders.instances) for node, orders in self.prepared.items()}
        stage = Stage(self.phase, self.staging, wait_s=self._wait_s)
        if self.phase == _DECIDE:
            names, stage = {self.staging.leader: names[self.staging.leader]}, Stage(COMMIT, self.staging)
        elif self.phase == COMMIT:
            del names[self.staging.leader]
        elif self.phase == _RECHECK:
            names, stage = {node: self._restored(node) for node in names}, Stage(WATCH, wait_s=self._wait_s)
        return {
            node: Orders(self.prepared[node].owner, tuple(Server(name=it) for it in here), stage=stage)
            for node, here in names.items()
            if here and self.phase != _OVER
        }

    def started(self) -> StagedRun:
        return replace(self, phase=START, has_started=True)

    def abandoned(self) -> StagedRun:
        """Only what has stopped nothing yet can be undone without a halt."""
        stops = self.has_started and any(map(self._restored, self.prepared))
        return replace(self, phase=HALT if stops else UNDO, waited_s=0)

    def _ended(self, outcome: str) -> StagedRun:
        last = [node for node in self.prepared if node in dict(self.errors)][-1:]  # so that it is read after the causes
        said = [(node, f"{self.staging.name}: {outcome}") for node in last if self.has_started]
        return replace(self, phase=_OVER, errors=(*self.errors, *said))

    def _decided(self, answer: Answer) -> StagedRun:
        status = next((it.status for it in answer.instances if it.name == self.staging.name), None)
        if status is None:
            return self._ended(
                f"Whether the change was made is known only to {self.staging.leader}. The next run ends it."
            )
        if answer.errors and status != "interrupted":  # which is what a commit leaves that fails after its write
            return self.abandoned()
        return replace(self, phase=COMMIT if len(self.prepared) > 1 else _OVER, is_made=True)

    def _coming_back(self, failed: set[str], is_starting: bool) -> StagedRun:
        if self.is_overtaken:
            return self._ended("Another run has taken its change over. Deploy a fleet from one place at a time.")
        if not (self.has_started and any(map(self._restored, self.prepared))):
            return self._ended(
                "The change was undone." if not failed else "The next run undoes the rest of the change."
            )
        if any(map(self._restored, failed)):
            return self._ended("The previous server did not come back.")
        if self.phase == UNDO or is_starting:
            return replace(self, phase=_RECHECK)
        return self._ended("Rolled back: the previous server is running.")

    def after(self, answers: Mapping[str, Answer]) -> StagedRun:
        own = {node: answers[node] for node in self.orders}
        errors = [(node, error) for node, answer in own.items() for error in answer.errors]
        reports = {(node, it.name): it for node, answer in own.items() for it in answer.instances}
        is_starting = any(it.status == "starting" for it in reports.values())
        run = replace(
            self,
            waited_s=self.waited_s + self._wait_s * is_starting,
            errors=tuple(dict.fromkeys((*self.errors, *errors))),
            reports={**self.reports, **reports},
            is_overtaken=self.is_overtaken or any(it.error == ENDED for it in reports.values()),
        )
        if self.phase in (START, WATCH):
            return (
                run.abandoned()
                if errors
                else replace(run, phase=WATCH if is_starting or self.phase == START else _DECIDE)
            )
        if self.phase == _DECIDE:
            return run._decided(own[self.staging.leader])
        if self.phase in (UNDO, _RECHECK):
            return run._coming_back({node for node, __ in errors}, is_starting)
        return replace(run, phase=UNDO if self.phase == HALT else _OVER)


def runs_of(batch: Mapping[str, Order]) -> tuple[StagedRun, ...]:
    """Of a batch that prepares."""
    found: dict[Staging, dict[str, Orders]] = {}
    for node, it in batch.items():
        if isinstance(it, Orders) and it.stage and it.stage.staging:
            found.setdefault(it.stage.staging, {})[node] = it
    return tuple(StagedRun(staging, prepared) for staging, prepared in found.items())
