"""Ansible's own checks of a collection."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

from ansible_test._internal.python_requirements import get_venv_packages

from tests.lab.site import BIN

from .conftest import environment_with, run


def test_ansible_test_sanity_passes_also_for_the_oldest_python(source, oldest_python, tmp_path):
    collection = shutil.copytree(source / "ansible_collections", tmp_path / "ansible_collections") / "gpufleet/llm"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3.9").symlink_to(oldest_python)
    env = {**os.environ, "PATH": f"{BIN}:{tmp_path / 'bin'}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    (cache := tmp_path / ".ansible/test/cache").mkdir(parents=True)
    pip = get_venv_packages(SimpleNamespace(version="3.12"))["pip"]
    shutil.copy(Path(__file__).with_name("get_pip.py"), cache / f"get_pip_{pip.replace('.', '_')}.py")
    run(BIN / "ansible-test", "sanity", "--python", "3.12", cwd=collection, env=env)
    run(
        BIN / "ansible-test",
        "sanity",
        "--python",
        "3.9",
        "--test",
        "import",
        "--test",
        "compile",
        cwd=collection,
        env=env,
    )


def test_galaxy_importer_takes_the_tarball(dist, tmp_path):
    programs = environment_with(tmp_path / "venv", "galaxy-importer")
    env = {**os.environ, "PATH": f"{programs}:{os.defpath}", "ANSIBLE_HOME": str(tmp_path / "home")}
    # make lint runs ansible-lint with a stricter profile, and here it would have two minutes on a busy machine.
    (tmp_path / "importer.cfg").write_text("[galaxy-importer]\nRUN_ANSIBLE_LINT = False\n")
    env["GALAXY_IMPORTER_CONFIG"] = str(tmp_path / "importer.cfg")
    said = run(programs / "python", "-m", "galaxy_importer.main", *dist.glob("*.tar.gz"), cwd=tmp_path, env=env)
    assert "Importer processing completed successfully" in said
    assert "ERROR" not in said
