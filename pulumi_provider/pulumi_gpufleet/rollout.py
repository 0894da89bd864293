"""Stepping the core's rollout over Pulumi's nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.facts import Node
from ansible_collections.gpufleet.llm.plugins.module_utils._model.fleet import Fleet
from ansible_collections.gpufleet.llm.plugins.module_utils._model.orders import Answer
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.rollout import Rollout, advance, begin
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.transport import NodeError, say
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.questions import questions
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout.waves import Where

from .inputs import NodeInputs
from .presence import AwayError, send

T = TypeVar("T")
Nodes = Mapping[str, NodeInputs]
NODES_AT_ONCE = 32


def on_each(names: Iterable[str], work: Callable[[str], T]) -> tuple[dict[str, T], dict[str, GpufleetError]]:
    """By node, the results and the errors."""
    results, errors = {}, {}
    with ThreadPoolExecutor(NODES_AT_ONCE) as pool:
        for name, future in [(name, pool.submit(work, name)) for name in names]:
            try:
                results[name] = future.result()
            except GpufleetError as error:
                errors[name] = error
    return results, errors


def _step(rollout: Rollout, nodes: Nodes) -> Rollout:
    answers, errors = on_each(rollout.orders, lambda name: send(nodes[name], rollout.orders[name]))
    for name, error in errors.items():
        answers[name] = read(
            Answer, error.answer if isinstance(error, NodeError) else {"errors": [str(error)]}, lenient=True
        )
    return advance(rollout, answers)


def run(rollout: Rollout, nodes: Nodes) -> Rollout:
    while rollout.orders:
        said, rollout = len(rollout.done), _step(rollout, nodes)
        for line in rollout.done[said:]:
            say(f"done: {line}")
    return rollout


@dataclass(frozen=True)
class Planned:
    rollout: Rollout  # which has changed nothing yet
    unread: Mapping[str, GpufleetError]

    @property
    def reached(self) -> list[str]:
        return [node.name for node in self.rollout.nodes if node.reachable]

    @property
    def away(self) -> dict[str, AwayError]:
        return {name: error for name, error in self.unread.items() if isinstance(error, AwayError)}

    @property
    def failures(self) -> list[str]:
        """Why nodes that should run could not be read."""
        return [
            str(error) for name, error in self.unread.items() if not (name in self.away and self.away[name].declared)
        ]


def planned(fleet: Fleet, nodes: Nodes, token: str | None = None, vacated: Sequence[Where] = ()) -> Planned:
    asked = questions(fleet)
    answers, unread = on_each(nodes, lambda name: send(nodes[name], asked))
    gone = {name for name, it in unread.items() if isinstance(it, AwayError) and it.declared and it.status == "absent"}
    silent = [Node(name, reachable=False, labels=nodes[name].labels) for name in unread if name not in gone]
    rollout = begin(fleet, [*(it.facts for it in answers.values() if it.facts), *silent], token=token, vacated=vacated)
    while not rollout.text:
        rollout = _step(rollout, nodes)
    return Planned(rollout, unread)
