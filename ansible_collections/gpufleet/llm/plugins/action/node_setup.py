"""Fills the module's options from the variables of the same names."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action.normal import ActionModule as NormalAction

from ..module_utils._ansible.setup import variables_of
from ..module_utils._setup.options import ROLES, prefixes_for


class ActionModule(NormalAction):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        args, variables = self._task.args, task_vars or {}
        prefixes = prefixes_for(args["role"]) if args.get("role") in ROLES else ()
        for name in ("gpufleet_runtime", *(name for prefix in prefixes for name in variables_of(prefix))):
            if args.get(name) is None and name in variables:
                value = self._templar.template(variables[name])
                if value not in (None, ""):
                    args[name] = value
        return super().run(tmp, task_vars)
