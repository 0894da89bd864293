"""llama.cpp, and other releases of Ollama and Python, from conda-forge."""

import subprocess
import sys

from tests.lab.paths import LAB, REPOSITORY, locked


def _installed(program, version, package):
    folder = LAB / f"{program}-{version}"
    with locked(LAB / f"{program}-{version}.lock"):
        if not (folder / "bin" / program).exists():
            subprocess.run([sys.executable, REPOSITORY / "scripts" / "conda_env.py", folder, package], check=True)
    return folder / "bin" / program


def installed_ollama(version):
    return _installed("ollama", version, f"ollama =={version} cpu*")


def installed_python(version):
    return _installed("python", version, f"python={version}")


def installed_llama_server(build="9222"):
    return _installed("llama-server", build, f"llama.cpp =={build} cpu*")
