"""Running the collection's setup playbook on one node, through ansible-runner."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from ansible_collections.gpufleet.llm.plugins.module_utils._model import errors
from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError, SpecError
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.transport import say

from .inputs import NodeInputs
from .inventory import as_text, host_variables

COLLECTION = Path(errors.__file__).parents[3]
_PLAYS = [
    {
        "name": "Wait for the first boot",
        "hosts": "all",
        "gather_facts": False,
        # It holds the package manager's lock. How it ended is no concern of ours.
        "tasks": [
            {
                "name": "Wait for cloud-init",
                "ansible.builtin.raw": "cloud-init status --wait || true",
                "changed_when": False,
            }
        ],
    },
    {"ansible.builtin.import_playbook": "gpufleet.llm.setup"},
]


def check(node: NodeInputs) -> None:
    if node.setup and not (find_spec("ansible_runner") and find_spec("ansible")):
        raise SpecError(
            [("setup", 'needs ansible-runner and ansible-core. Install them with: pip install "gpufleet[setup]"')]
        )


def _follow(name: str, lines: Iterable[str]) -> str:
    """Shows each task as it starts. Returns why the run failed, if it has."""
    failures, other = [], []
    for line in lines:
        try:
            event = json.loads(line)
            kind, data = event["event"], event.get("event_data") or {}
        except (ValueError, KeyError, TypeError):
            other.append(line.strip())
            continue
        result = data.get("res") or {}
        if kind == "runner_on_start":
            say(f"{name}: setup: {data['task']}")
        elif kind == "runner_on_ok" and result.get("changed"):
            for step in result.get("summary") or ():
                say(f"{name}: setup:   {step}")
        elif kind in ("runner_on_failed", "runner_on_unreachable") and not data.get("ignore_errors"):
            failures.append(f"{data['task']}: {result.get('msg') or result.get('censored')}")
        elif kind in ("verbose", "error"):
            other.append(event.get("stdout", ""))
    return "\n".join(failures or other[-20:])


def run(node: NodeInputs) -> None:
    env = {
        "ANSIBLE_PIPELINING": "1",
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}",
        "ANSIBLE_COLLECTIONS_PATH": str(COLLECTION.parents[2]),
        "ANSIBLE_NOCOLOR": "1",
        "ANSIBLE_HOST_KEY_CHECKING": "1",  # the runner would switch it off
    }
    # The runner gives ssh a terminal, on which it would ask about an unknown host key for ever.
    variables = {**host_variables(node), "ansible_ssh_extra_args": "-o BatchMode=yes"}
    # A server that was made to be this node may reboot for its driver.
    variables |= {"gpufleet_reboot": bool(node.server), **as_text(node.setup_vars)}
    # Only this user can read the folder, and the variables are on no command line.
    with tempfile.TemporaryDirectory(prefix="gpufleet-setup-") as folder:
        for path, content in (
            ("inventory/hosts.json", {"all": {"hosts": {node.name: variables}}}),
            ("project/setup.yml", _PLAYS),
        ):
            Path(folder, path).parent.mkdir()
            Path(folder, path).write_text(json.dumps(content))
        # A process of its own: the runner forks, which gRPC's threads in this one do not survive.
        argv = [sys.executable, "-u", "-m", "ansible_runner", "run", folder, "--json"]
        # From the program's folder, where relative paths in the node's arguments start.
        argv += ["--project-dir", os.getcwd(), "--playbook", f"{folder}/project/setup.yml"]
        with subprocess.Popen(
            argv,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as runner:
            why = _follow(node.name, runner.stdout or ())
    if runner.returncode:
        raise GpufleetError(f"setting up {node.name} failed. {why}")
