"""The watchdog's Molecule scenario, on the session's guest."""

import os
import subprocess

from tests.lab.paths import REPOSITORY
from tests.lab.site import BIN


def test_the_role_installs_a_timer_that_repairs_and_can_be_removed(guest, tmp_path):
    env = {
        **os.environ,
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "GPUFLEET_LAB_GUEST": str(guest.folder),
        "MOLECULE_EPHEMERAL_DIRECTORY": str(tmp_path),
    }
    argv = [BIN / "molecule", "test", "--scenario-name", "watchdog"]
    done = subprocess.run(argv, cwd=REPOSITORY, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
