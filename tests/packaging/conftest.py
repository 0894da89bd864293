import os
import shutil
import subprocess
import sys

import pytest

from tests.lab.paths import REPOSITORY
from tests.lab.programs import installed_python


def run(*argv, **options):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(list(map(str, argv)), **quiet, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def environment_with(folder, *packages):
    """The bin folder of a new virtual environment."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet", "--no-compile", *packages)
    return folder / "bin"


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """The checkout as it stands, as a repository of its own."""
    folder = tmp_path_factory.mktemp("source") / "gpufleet"
    shutil.copytree(REPOSITORY, folder, symlinks=True, ignore=shutil.ignore_patterns(".[!c]*", "__pycache__", "dist"))
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=lab", "-c", "user.email=lab@example.org", "commit", "--quiet", "-m", "All", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def dist(source):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    run(sys.executable, source / "scripts/dist.py", env={**os.environ, "PATH": path})
    return source / "dist"


@pytest.fixture(scope="session")
def oldest_python():
    return installed_python("3.9")
