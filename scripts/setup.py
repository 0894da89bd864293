"""Build .venv with everything that the demo and the tests run. Needs Python 3.10 or later, and no root."""

from __future__ import annotations

import hashlib
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAB = ROOT / ".lab"
TOOLS = LAB / "tools"
VENV = ROOT / ".venv"
PACKAGES = (
    "python=3.12",
    # The CUDA build resolves only where an NVIDIA driver is loaded.
    "ollama ==0.24.0 cuda* || ollama ==0.24.0 cpu*",
    "pulumi-core>=3.125",
    "pulumi-sdk-python>=3.125",
    "openssh",
)
PROGRAMS = (
    "ollama",
    "pulumi",
    "pulumi-language-python",
    "pulumi-language-python-exec",
    "pulumi-resource-pulumi-python",
)


def run(*argv: str | Path) -> None:
    if subprocess.run([str(word) for word in argv], cwd=ROOT, check=False).returncode:
        sys.exit("setup: that step failed. Check the network or the package mirror, then run it again.")


def install_rattler() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        python: str | Path = sys.executable
        if importlib.util.find_spec("pip") is None:
            if importlib.util.find_spec("ensurepip") is None:
                sys.exit("setup: this Python has neither pip nor venv. Install python3-venv, then run it again.")
            run(python, "-m", "venv", scratch)
            python = Path(scratch, "bin", "python")
        run(python, "-m", "pip", "install", "--quiet", "--upgrade", "--target", LAB / "rattler", "py-rattler")


def main() -> None:
    # A virtual environment holds absolute paths, so a moved checkout needs a new one.
    recipe = bytes(ROOT) + Path(__file__).read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    wanted = hashlib.sha256(recipe).hexdigest()
    done = VENV / "setup.sha256"
    if done.exists() and done.read_text() == wanted and TOOLS.exists():
        return

    print("setup 1/3: Python 3.12, Ollama, Pulumi and OpenSSH from conda-forge", flush=True)
    install_rattler()
    run(sys.executable, ROOT / "scripts" / "conda_env.py", TOOLS, *PACKAGES)

    print("setup 2/3: the virtual environment", flush=True)
    run(TOOLS / "bin" / "python", "-m", "venv", VENV)
    for program in PROGRAMS:
        link = VENV / "bin" / program
        link.unlink(missing_ok=True)
        link.symlink_to(TOOLS / "bin" / program)
    for client in ("ssh", "sftp", "scp"):
        if not shutil.which(client) and not (VENV / "bin" / client).exists():
            (VENV / "bin" / client).symlink_to(TOOLS / "bin" / client)

    print("setup 3/3: gpufleet, Ansible and the test tools", flush=True)
    run(VENV / "bin" / "python", "-m", "pip", "install", "--quiet", "--editable", ".[dev]")
    done.write_text(wanted)


if __name__ == "__main__":
    main()
