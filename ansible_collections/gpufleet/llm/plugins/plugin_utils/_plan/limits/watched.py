"""What each node must know for its metrics to add up to the plan's account of power."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._model.facility import Facility
from ....module_utils._model.facts import Node
from ....module_utils._model.monitoring import NodePower, PowerDomain
from .domains import title
from .power import Meter


def power_by_node(facility: Facility, nodes: Sequence[Node]) -> dict[str, NodePower]:
    """The nodes have the operator's labels already."""
    found: dict[str, list[PowerDomain]] = {node.name: [] for node in nodes}
    idle = [replace(node, gpus=(), cpu_power_w=None) for node in nodes]
    for path, domain in sorted(Meter(facility, idle, None).domains.items()):
        name = ", ".join(map(" ".join, path)) or title(path)
        for node in domain.nodes:
            found[node].append(PowerDomain(name, domain.used_w, domain.limit_w))
    rates = Facility(gpu_w=facility.gpu_w, cpu_core_w=facility.cpu_core_w)
    return {name: NodePower(rates, tuple(domains)) for name, domains in found.items()}
