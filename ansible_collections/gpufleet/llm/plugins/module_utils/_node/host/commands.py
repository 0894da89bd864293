"""Running a program of the node."""

# The core also runs without Ansible.
# pylint: disable=ansible-bad-function
from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping

from ..._model.errors import GpufleetError

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def which(program: str) -> str | None:
    return shutil.which(program, path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}".strip(":"))


def run(*argv: str, timeout: float = 180, check: bool = True, env: Mapping[str, str] | None = None) -> str:
    """Its standard output."""
    try:
        done = subprocess.run(
            [which(argv[0]) or argv[0], *argv[1:]],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            env={**os.environ, "LC_ALL": "C.UTF-8", **(env or {})},
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise GpufleetError(f"`{' '.join(argv)}` did not finish in {timeout:g} s.") from None
    except OSError as error:
        raise GpufleetError(f"{argv[0]} cannot be run: {error.strerror}.") from None
    if check and done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()[-1000:]
        raise GpufleetError(f"`{' '.join(argv)}` failed: {said}")
    return done.stdout.decode(errors="replace")
