# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: plan
short_description: Place a fleet's servers on nodes
version_added: 0.1.0
author: The gpufleet developers (!UNKNOWN)
description:
  - Fits every replica by cards, CPU, memory, port, failure domain, power budget and pool. What runs and still fits
    stays where it is.
  - The same spec and facts give the same plan, in whatever order they come. No secret is in the result.
  - A size that is left to the estimate comes from the nodes' C(models) fact, or else from the model's file on the
    controller.
positional: nodes
options:
  _input:
    description: The fleet spec.
    type: dict
    required: true
  nodes:
    description: The facts of every node, as M(gpufleet.llm.gpu_facts) reads them. Only C(name) is required.
    type: list
    elements: dict
    required: true
  now:
    description: The time in epoch seconds, by which sensor readings age. The default is the latest C(read_at).
    type: float
  minutes:
    description: Also work out C(cost.total), the bill for so many minutes.
    type: float
    version_added: 0.2.0
  price_list:
    description: The currency or price list to cost by, instead of the spec's C(price_list).
    type: str
    version_added: 0.2.0
"""

EXAMPLES = r"""
- name: Show the steps
  ansible.builtin.debug:
    msg: "{{ (gpufleet | gpufleet.llm.plan([ansible_facts.gpufleet_node])).steps }}"
"""

RETURN = r"""
_value:
  description: The plan.
  type: dict
  contains:
    placed:
      description: By server, its node, cpus, memory_mib, watts and devices. A group also has them for its members.
      type: dict
    unplaced: {description: 'By server, why it does not fit. One that already runs is left as it is.', type: dict}
    unknown:
      description: Those of the unplaced that may be running, each with the unread nodes that could hold it.
      type: dict
    refused: {description: 'By server, why it is not removed, or under C(downtime) not changed.', type: dict}
    undeclared: {description: This fleet's servers that the spec no longer has., type: list, elements: dict}
    steps: {description: 'create, update, detach, attach, resize, move and remove, with instance and node.', type: list}
    waves: {description: 'The servers that change, in rollout order.', type: list, elements: list}
    power:
      description: For each domain its where, nodes, reserved_w, measured_w, used_w and limit_w, after the plan.
      type: list
      elements: dict
    cost: {description: 'per_hour, and the same for each of its instances.', type: dict}
    impact: {description: 'For each instance with a step, its effect (none, reduced or outage) and why.', type: dict}
    deletes: {description: 'All data that the run deletes, with node, kind and name.', type: list, elements: dict}
    warnings: {description: 'What looks like a slip, though it fails nothing.', type: list, elements: str}
"""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ansible.errors import AnsibleFilterError

from ..module_utils._model.errors import GpufleetError
from ..module_utils._model.schema import Number, read_with
from ..plugin_utils._control.local_shapes import with_local_shapes
from ..plugin_utils._plan.outcome import plan_data
from ..plugin_utils._plan.planner import make_plan
from ..plugin_utils._plan.requests.reading import read_fleet, read_nodes


def _number(name: str, value: Any) -> Any:
    return None if value is None else read_with(Number(), value, name)


@contextmanager
def _uncollected() -> Iterator[None]:
    """A plan keeps nearly all that it allocates, so looking for garbage only takes time, and more the larger it is."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_uncollected()
def plan(spec: Any, nodes: Any, now: Any = None, minutes: Any = None, price_list: Any = None) -> dict[str, Any]:
    try:
        now, minutes = _number("now", now), _number("minutes", minutes)
        fleet = read_fleet({**spec, "price_list": price_list} if price_list and isinstance(spec, Mapping) else spec)
        return plan_data(make_plan(fleet, with_local_shapes(fleet, read_nodes(nodes)), now), minutes)
    except GpufleetError as error:
        raise AnsibleFilterError(str(error)) from None


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"plan": plan}
