"""Other releases of Ollama, from conda-forge."""

import subprocess
import sys

from tests.lab.paths import LAB, REPOSITORY, locked


def installed(version):
    folder = LAB / f"ollama-{version}"
    with locked(LAB / f"ollama-{version}.lock"):
        if not (folder / "bin" / "ollama").exists():
            script = REPOSITORY / "scripts" / "conda_env.py"
            subprocess.run([sys.executable, script, folder, f"ollama =={version} cpu*"], check=True)
    return folder / "bin" / "ollama"
