"""What a preview can learn from a node without changing it. A node that does not answer yet is no fault."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError, SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.facts import Node
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.transport import say

from .inputs import InstanceInputs
from .instance_orders import orders_for
from .presence import cached_call, call_node


def check_fit(inputs: InstanceInputs) -> None:
    """Refuses what would not fit even on the empty node. Others may free their cards later in the same run."""
    servers = inputs.servers
    # An estimate needs the models, and MIG devices and drivers may be made by another resource.
    if (
        not servers
        or inputs.state == "absent"
        or any(it.is_estimated or it.sharing == "mig" for it in servers[0].device_requests)
    ):
        return
    try:
        node = read(Node, cached_call(inputs.node, "facts", {})["facts"], lenient=True)
    except GpufleetError:
        return
    if not node.gpus or any(gpu.problem for gpu in node.gpus):
        return
    # The planner is large, and a run that changes nothing has no use for it.
    from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.decision import decide
    from ansible_collections.gpufleet.llm.plugins.module_utils._model.orders import Orders

    devices = "sku.devices" if inputs.devices is None else "devices"
    bare, empty = replace(servers[0], devices=(), port=None), replace(node, instances=(), listening=())
    for path, some in (("sku", [bare]), (devices, servers[:1]), ("replicas", servers)):
        for name, why in decide(Orders(inputs.owner, tuple(some)), some, empty).refused.items():
            raise SpecError([(path, f"{name} on {node.name}: {why}")])


def show_steps(inputs: InstanceInputs, token: str | None = None) -> None:
    """What the node would do now. Other resources of the same run may take or free its cards first."""
    with contextlib.suppress(GpufleetError):
        for line in call_node(inputs.node, "converge", orders_for(inputs, token), check=True)["summary"]:
            say(f"plan: {line}")
