"""Imports point one way: front ends, then _node, then the pure packages, then _model."""

import ast
import sys
from collections import Counter

import pytest

from tests.lab.paths import REPOSITORY

CORE = REPOSITORY / "ansible_collections/gpufleet/llm/plugins/module_utils"
LAYERS = {
    "_model": 0,
    "_allocate": 1,
    "_doctor": 1,
    "_engines": 1,
    "_render": 1,
    "_setup": 1,
    "_node": 2,
    "_ansible": 3,
}
IO_MODULES = {"os", "subprocess", "socket", "shutil", "tempfile", "time", "urllib", "http", "fcntl", "random"}
LIBRARIES = {"_node": {"docker", "pynvml", "requests", "urllib3"}, "_ansible": {"ansible"}}


def breaches(path, source):
    """`path` is relative to the core."""
    package, *_ = folders = path.split("/")[:-1]
    tree = ast.parse(source, feature_version=(3, 9))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            target = [*folders[: len(folders) + 1 - node.level], *(node.module or "").split(".")][0]
            if LAYERS[target] > LAYERS[package]:
                yield f"{package} imports {target}"
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            for name in (name.partition(".")[0] for name in names if name != "urllib.parse"):
                if name in IO_MODULES and LAYERS[package] < LAYERS["_node"]:
                    yield f"pure {package} imports {name}"
                elif name not in sys.stdlib_module_names and name not in LIBRARIES.get(package, ()):
                    yield f"{package} imports {name}"
                elif name in LIBRARIES["_node"] and node in tree.body:
                    yield f"{name} is imported before it is used"


def test_the_core_keeps_the_import_rule():
    files = {str(path.relative_to(CORE)): path.read_text() for path in CORE.rglob("*.py")}
    assert "_node/entry.py" in files
    assert {path: found for path, source in files.items() if (found := list(breaches(path, source)))} == {}


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("_model/a.py", "from .._allocate.b import c"),
        ("_allocate/a.py", "def f():\n    from .._node.b import c"),
        ("_allocate/a.py", "import os.path"),
        ("_node/x/a.py", "from ..._ansible import b"),
        ("_node/a.py", "from ansible.module_utils import basic"),
        ("_node/a.py", "import docker"),
        ("_node/a.py", "import ansible_collections.gpufleet"),
    ],
)
def test_the_rule_notices_a_breach(path, source):
    assert list(breaches(path, source))


def test_a_class_name_means_one_thing():
    files = [*CORE.parent.rglob("*.py"), *(REPOSITORY / "pulumi_provider").rglob("*.py")]
    classes = (node for path in files for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef))
    repeated = {name for name, count in Counter(node.name for node in classes).items() if count > 1}
    # Ansible finds plugins by the first three. The others are Pulumi's public resources for the model's records.
    assert repeated <= {"ActionModule", "FilterModule", "ModuleDocFragment", "Fleet", "Instance", "Node", "Sku"}
