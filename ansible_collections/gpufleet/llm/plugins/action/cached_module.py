"""Runs a module from the compiled copy that a node keeps, and sends the code only to a node that has none.

Packing, sending and compiling it would be most of the time of a task that changes nothing.
"""

from __future__ import annotations

import hashlib
import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

from ansible import module_utils

from ..module_utils._ansible import launcher
from ..module_utils._ansible.launcher import MODULE, NOT_CACHED, VERSION
from .instance import ActionModule as NodeAction


def _digest(*folders: Path) -> str:
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted(folder.rglob("*.py")):
            digest.update(f"{path.relative_to(folder)}\0".encode() + path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


_DIGEST = _digest(Path(launcher.__file__).parents[1], Path(module_utils.__file__).parent)
_LAUNCHER = inspect.getsource(launcher).encode()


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
        if not self._from_cache:
            return super()._configure_module(module_name, module_args, task_vars)
        built, path = super()._configure_module("gpufleet.llm.cached_module", module_args, task_vars)
        # The script holds secrets, so it is not on a line that a traceback could show.
        script = b"%b\nSCRIPT = %r\nlaunch(SCRIPT)\n" % (_LAUNCHER, built.b_module_data)
        return replace(built, b_module_data=script), path
