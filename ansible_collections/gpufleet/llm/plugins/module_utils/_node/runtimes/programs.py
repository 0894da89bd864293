"""Finding an engine's executable on the node."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
from collections.abc import Sequence
from functools import cache

from ..._engines.base import Engine
from ..._engines.registry import engine_for
from ..._model.errors import GpufleetError
from ..._model.server import Server
from ..host.commands import SYSTEM_PATH, run

INSTALLED = "/opt/gpufleet"  # setup puts each version in <program>/<version> there


@cache
def versions_of(engine: Engine, program: str) -> list[str]:
    # Ollama also prints the version of any server that answers, so point it where none can.
    env = {"OLLAMA_HOST": "127.0.0.1:0", "HOME": os.environ.get("HOME", "/")}
    return engine.versions_in(run(program, *engine.version_arguments, check=False, env=env, merged=True))


def _side_by_side(program: str) -> list[str]:
    """The folders of the versions that setup has installed, the newest first."""
    folders = glob.glob(f"{INSTALLED}/{program}/[0-9]*/bin")
    return sorted(folders, key=lambda folder: [int(part) for part in re.findall("[0-9]+", folder)], reverse=True)


def programs_for(server: Server, engine_path: Sequence[str]) -> list[str]:
    """The executables that could be the one, of whatever version. There is at least one."""
    engine = engine_for(server)
    program, option = engine.program_of(server), "command" if server.command else "executable"
    if path := server.executable or (program if "/" in program else None):
        if not (os.path.isabs(path) and shutil.which(path)):
            raise GpufleetError(f"{option}: {path} is not a program on this node.")
        found = [path]
    else:
        folders = [
            *engine_path,
            # Before the PATH, whose link moves on with the next version.
            *([f"{INSTALLED}/{program}/{server.version}/bin"] if server.version else []),
            *f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}".split(":"),
            os.path.dirname(sys.executable),
            *_side_by_side(program),
        ]
        paths = (shutil.which(program, path=folder) for folder in folders if os.path.isabs(folder))
        found = list(dict.fromkeys(filter(None, paths)))
    if not found:
        raise GpufleetError(
            f"{program} is not installed on this node. Install it, or give its path as {option}. "
            f"{engine.how_to_install}".rstrip()
        )
    return found


def find_program(server: Server, engine_path: Sequence[str]) -> str:
    engine, found = engine_for(server), programs_for(server, engine_path)
    if server.version is None:
        return found[0]
    for program in found:
        if server.version.partition("+")[0] in versions_of(engine, program):
            return program
    have = ", ".join(
        f"{program} is {' '.join(versions_of(engine, program)) or 'of unknown version'}" for program in found
    )
    raise GpufleetError(
        f"version: {engine.name} {server.version} is wanted, but {have}. "
        "Install that version and give its path as executable, or change version."
    )
