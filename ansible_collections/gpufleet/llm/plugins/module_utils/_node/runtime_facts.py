"""Reading what a node's runtimes can do."""

from __future__ import annotations

from collections.abc import Sequence

from .._model.runtime_facts import RuntimeFacts
from .._model.server import Server
from .machine import Machine


def read_runtime_facts(machine: Machine, servers: Sequence[Server]) -> RuntimeFacts:
    """`servers` has one of each instance that the caller may place here."""
    return RuntimeFacts(machine.settings.runtime)
