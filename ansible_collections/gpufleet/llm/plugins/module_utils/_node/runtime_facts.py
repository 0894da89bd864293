"""Reading what a node's runtimes can do. Every reading of a node does this, so it starts no program."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

from .._model.errors import GpufleetError
from .._model.runtime_facts import RuntimeFacts, needed_paths, program_key
from .._model.server import Server
from .host import firewall
from .machine import Machine
from .runtimes.docker import DockerRuntime
from .runtimes.programs import programs_for


def _missing_programs(machine: Machine, servers: Sequence[Server]) -> Iterator[tuple[str, str]]:
    for name, server in {program_key(server): server for server in servers}.items():
        try:
            programs_for(server, machine.settings.engine_path)
        except GpufleetError as error:
            yield name, str(error)


def _missing_paths(server: Server) -> Iterator[str]:
    tests: dict[str, Callable[[str], bool]] = {path: os.path.exists for path, __ in needed_paths(server)}
    tests[server.hami_library] = os.path.isfile
    if server.models_dir:
        tests[server.models_dir] = os.path.isdir
    return (path for path, is_there in tests.items() if not is_there(path))


def read_runtime_facts(machine: Machine, servers: Sequence[Server]) -> RuntimeFacts:
    """`servers` has one of each instance that the caller may place here."""
    unusable = {
        name: why for name, it in machine.runtimes.items() if (why := machine.unreadable.get(name) or it.unusable())
    }
    docker, podman, cdi_names = machine.runtimes[DockerRuntime.name], False, []
    if isinstance(docker, DockerRuntime) and docker.name not in unusable and docker.engine.podman:
        from .runtimes.docker_node import cdi_names_of  # few nodes have Podman

        podman, cdi_names = True, cdi_names_of(docker.engine, {})
    return RuntimeFacts(
        setting=machine.settings.runtime,
        unusable=unusable,
        podman=podman,
        cdi_names=tuple(sorted(cdi_names)),
        no_firewall=firewall.unavailable(),
        missing_programs=dict(_missing_programs(machine, servers)),
        missing_paths=tuple(sorted({path for server in servers for path in _missing_paths(server)})),
    )
