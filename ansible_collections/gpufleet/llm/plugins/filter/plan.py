# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: plan
short_description: Place a fleet's servers on nodes
version_added: 0.1.0
author: The gpufleet developers
description:
  - Fits every replica by cards, CPU, memory and port. What runs and still fits stays where it is.
  - It is pure. The same spec and facts give the same plan, in whatever order they come. No secret is in the result.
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
    description: The time in epoch seconds. No rule of this release depends on it.
    type: float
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
    placed: {description: 'By server, its node, cpus, memory_mib, watts and devices.', type: dict}
    unplaced: {description: 'By server, why it does not fit. One that already runs is left as it is.', type: dict}
    refused: {description: 'By server, why it is not removed.', type: dict}
    undeclared: {description: This fleet's servers that the spec no longer has., type: list, elements: dict}
    steps: {description: 'create, update, detach, attach, move and remove, with instance and node.', type: list}
    waves: {description: 'The servers that change, in rollout order.', type: list, elements: list}
"""

from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleFilterError

from ..module_utils._model.errors import GpufleetError
from ..module_utils._plan.outcome import plan_data
from ..module_utils._plan.plan import make_plan
from ..module_utils._plan.reading import read_fleet, read_nodes


def plan(spec: Any, nodes: Any, now: float | None = None) -> dict[str, Any]:
    try:
        return plan_data(make_plan(read_fleet(spec), read_nodes(nodes), now))
    except GpufleetError as error:
        raise AnsibleFilterError(str(error)) from None


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"plan": plan}
