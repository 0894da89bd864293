"""Install conda-forge packages into a folder, without conda: conda_env.py FOLDER SPEC...

A spec may list alternatives, best first: "ollama * cuda* || ollama * cpu*".
Needs py-rattler, which setup.py puts in .lab/rattler.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / ".lab" / "rattler"))

from rattler import VirtualPackage, install, solve
from rattler.exceptions import SolverError


async def create(folder: str, specs: list[str]) -> None:
    failure = None
    for choice in itertools.product(*(spec.split(" || ") for spec in specs)):
        try:
            records = await solve(["conda-forge"], list(choice), virtual_packages=VirtualPackage.detect())
        except SolverError as error:
            failure = error
            continue
        await install(records, target_prefix=folder, show_progress=False)
        return
    sys.exit(f"conda-forge has no build of {', '.join(specs)} for this machine: {failure}")


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
    # rattler's worker threads can crash an interpreter that is shutting down.
    os._exit(0)
