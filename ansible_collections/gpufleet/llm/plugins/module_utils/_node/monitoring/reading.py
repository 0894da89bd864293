"""One reading of the node, written as metrics."""

# The core also runs without Ansible.
# pylint: disable=ansible-bad-function
from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._allocate.watts import node_watts
from ..._model.errors import GpufleetError
from ..._model.monitoring import NodePower
from ..._model.query import Query
from ..._model.schema import read
from ..._render.node_metrics import node_metrics
from ..host.files import make_folder, write_atomic
from ..listing import list_servers
from ..machine import Machine
from ..probes.cpu_power import CpuPower
from ..survey import Survey


def write_metrics(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    """A reading that fails leaves the last one, whose age then raises an alert."""
    path, power = Path(args["file"]), read(NodePower, args["power"])
    try:
        cpu_power, entries = CpuPower(), machine.entries()
        node = replace(Survey(machine, entries, lambda revision: False).node(entries), cpu_power_w=cpu_power.read())
        text = node_metrics(node, list_servers(machine, Query()), node_watts(node, power.facility), power.domains)
        write_atomic(make_folder(path.parent) / path.name, text, 0o644)
    except (GpufleetError, OSError) as error:
        print(error, file=sys.stderr)  # the journal
        raise
    return {}
