"""Runs a module from the compiled copy that a node keeps, and sends the code only to a node that has none.

Packing and sending the core would be most of the time of a task that changes nothing.
"""

from __future__ import annotations

from typing import Any

from ..module_utils._ansible.code_cache import MODULE, NOT_CACHED, VERSION
from ..module_utils._node.bundle import source_digest
from .instance import ActionModule as NodeAction

_DIGEST = source_digest()


class ActionModule(NodeAction):
    _from_cache = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        given = self._task.environment or []
        environment = [*(given if isinstance(given, list) else [given]), {VERSION: _DIGEST}]
        try:
            if not self._task.async_val:  # whose answer would come too late for a second try
                self._from_cache = True
                self._task.environment = [*environment, {MODULE: self._task.resolved_action.rpartition(".")[2]}]
                result = super().run(tmp, task_vars)
                if NOT_CACHED not in result:
                    return result
            self._from_cache, self._task.environment = False, environment
            return super().run(tmp, task_vars)
        finally:
            self._task.environment = given

    def _configure_module(self, module_name: str, module_args: Any, task_vars: Any) -> Any:
        name = "gpufleet.llm.cached_module" if self._from_cache else module_name
        return super()._configure_module(name, module_args, task_vars)
