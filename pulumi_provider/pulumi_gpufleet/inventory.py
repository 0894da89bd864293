"""Nodes as an Ansible inventory, in the form that Ansible reads from JSON or YAML."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._model.facts import NodeSettings
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import keys_of, plain
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.transport import ssh_options

from .inputs import NodeInputs
from .provider_base import present


def as_text(value: Any) -> Any:
    """Marks whatever Ansible would take for a template."""
    if isinstance(value, Mapping):
        return {name: as_text(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [as_text(item) for item in value]
    if isinstance(value, float) and value.is_integer():  # Pulumi hands every number over as a float
        return int(value)
    is_template = isinstance(value, str) and any(start in value for start in ("{{", "{%", "{#"))
    return {"__ansible_unsafe": value} if is_template else value


def host_variables(node: NodeInputs) -> dict[str, Any]:
    login, _, host = (node.host or "").rpartition("@")
    variables = {
        "ansible_connection": "local" if node.local else None,
        "ansible_host": host or None,
        "ansible_user": node.user or login or None,
        "ansible_port": node.port,
        "ansible_ssh_private_key_file": node.identity_file,
        "ansible_ssh_common_args": shlex.join(ssh_options(node)) or None,
        "ansible_become": node.become or None,
        "ansible_python_interpreter": node.python or (sys.executable if node.local else None),
        **{f"gpufleet_{name}": value for name, value in plain(node).items() if name in keys_of(NodeSettings)},
    }
    return dict(as_text(present(variables)))


def inventory_of(nodes: Iterable[NodeInputs]) -> dict[str, Any]:
    return {"all": {"hosts": {node.name: host_variables(node) for node in nodes if node.state == "active"}}}
