"""Fills a module's node options from the host variables. meta/runtime.yml sends every module here."""

from __future__ import annotations

import os
import sys
from typing import Any

from ansible.plugins.action.normal import ActionModule as NormalAction

from ..module_utils._model.facts import NodeSettings
from ..module_utils._model.schema import keys_of


class ActionModule(NormalAction):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        args, variables = self._task.args, task_vars or {}
        args.setdefault("node_name", variables.get("inventory_hostname"))
        if args["node_name"] == self._task.delegate_to:  # it reads another host, so with that host's variables
            variables = variables["hostvars"][args["node_name"]]
        for name in keys_of(NodeSettings):
            if args.get(name) is None and f"gpufleet_{name}" in variables:
                args[name] = self._templar.template(variables[f"gpufleet_{name}"])
        if self._connection.transport == "local":
            # An engine that is installed beside Ansible is found without activating that environment.
            args.setdefault("engine_path", [os.path.dirname(sys.executable)])
        return super().run(tmp, task_vars)
