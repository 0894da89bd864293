"""The released code beside today's, and a working folder that is run with either."""

import contextlib
import io
import os
import subprocess
import tarfile

from tests.lab.paths import REPOSITORY

RELEASE = "c5c9c55"
CORE = "ansible_collections/gpufleet/llm/plugins/module_utils"


def unpack_release(folder):
    argv = ["git", "-C", REPOSITORY, "archive", RELEASE, "ansible_collections", "pulumi_provider"]
    done = subprocess.run(argv, capture_output=True, check=False)
    assert done.returncode == 0, f"{RELEASE} is needed; try git fetch --unshallow. {done.stderr.decode()}"
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def environment_for(tree):
    """Puts a tree in front of the one that is installed."""
    return {
        "PYTHONPATH": os.pathsep.join([str(tree), str(tree / "pulumi_provider")]),
        "ANSIBLE_COLLECTIONS_PATH": str(tree),
        "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false",
    }


@contextlib.contextmanager
def running(site, tree):
    """Runs the site with a tree's code, and proves it by the copy of that code which a node keeps."""
    cache = site.folder / "cache" / tree.name
    cache.mkdir(0o700, parents=True, exist_ok=True)
    site.env.update(environment_for(tree), XDG_CACHE_HOME=str(cache))
    yield
    kept = list(cache.rglob("_node/ledger.py"))
    assert kept
    for core in (path.parents[1] for path in kept):
        for path in core.glob("_*/**/[!_]*.py"):
            assert path.read_bytes() == (tree / CORE / path.relative_to(core)).read_bytes(), path
