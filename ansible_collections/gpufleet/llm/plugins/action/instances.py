"""An action with its module's name is imported once. One that meta/runtime.yml names is imported for every host."""

from __future__ import annotations

from .cached_module import ActionModule

__all__ = ["ActionModule"]
