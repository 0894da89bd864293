"""Real Ansible and Molecule against the bare guest."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from tests.lab.cards import build_cards
from tests.lab.guest_code_cache import keep_compiled
from tests.lab.guest_mirror import mirror_variables, serve_mirror
from tests.lab.paths import REPOSITORY
from tests.lab.site import BIN

DRIVER_ONLY = {"node_docker": False, "node_ollama": False}


class Bench:
    def __init__(self, guest, folder):
        self.guest, self.folder = guest, folder
        keep_compiled(guest)
        self.variables = {**guest.inventory_vars(), **mirror_variables(serve_mirror(guest))}

    def _run(self, program, *arguments, **env):
        env = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", "NO_COLOR": "1", "ANSIBLE_NOCOLOR": "1", **env}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run([BIN / program, *arguments], cwd=REPOSITORY, env=env, text=True, timeout=3000, **streams)

    def _inventory(self, hosts, variables):
        path = self.folder / "inventory.json"
        path.write_text(json.dumps({"all": {"hosts": hosts or {"guest": {}}, "vars": {**self.variables, **variables}}}))
        return path

    def scenario(self, role):
        own = {
            "GPUFLEET_LAB_BARE_GUEST": str(self.guest.folder),
            "MOLECULE_EPHEMERAL_DIRECTORY": f"{self.folder}/{role}",
        }
        return self._run("molecule", "test", "--scenario-name", role, **own)

    def playbook(self, name, *options, hosts=None, **variables):
        return self._run("ansible-playbook", "-i", self._inventory(hosts, variables), f"gpufleet.llm.{name}", *options)

    def module(self, name, *options, hosts=None, **args):
        """The result; with `hosts`, each one's."""
        inventory = self._inventory(hosts, {})
        done = self._run(
            "ansible", "-i", inventory, "all", "-m", f"gpufleet.llm.{name}", "-a", json.dumps(args), *options
        )
        found = re.findall(r"(?ms)^(\S+) \| (\w+)!? => (\{$.*?^\})", done.stdout)
        results = {
            host: {**json.loads(text), "failed": word not in ("SUCCESS", "CHANGED")} for host, word, text in found
        }
        assert results.keys() == (hosts or {"guest": {}}).keys(), done.stdout
        return results if hosts else results["guest"]

    def role(self, role, *options, **variables):
        return self.module("node_setup", *options, role=role, **variables)

    def machine(self, name, cards=(), os_release=None, files=None):
        """Host variables under which the guest looks like another machine: these cards, that system."""
        home = f"/srv/machines/{name}"
        with tempfile.TemporaryDirectory() as folder:
            root = build_cards(Path(folder, name), cards).root
            start = f'exec /usr/bin/env GPUFLEET_SYSFS={home}/sys GPUFLEET_PROCFS={home}/proc /usr/bin/python3 "$@"'
            if os_release:
                start = f"exec unshare -m sh -c 'mount --bind {home}/os-release /etc/os-release; {start}' sh \"$@\""
            for path, text in {
                "python": f"#!/bin/sh\n{start}\n",
                "os-release": os_release or "",
                **(files or {}),
            }.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_text(text)
            (root / "python").chmod(0o755)
            self.guest.put(root, home)
        return {"ansible_python_interpreter": f"{home}/python"}

    def out(self, command):
        return self.guest.run(command).stdout.strip()

    def snapshot(self):
        """What setup could change."""
        return self.out("find /etc /opt /usr/local /var/lib/dpkg/status ! -type d -printf '%p %s %T@\\n' | sort")


def recap(done):
    """Each host's counts."""
    rows = re.findall(r"(?m)^(\S+) +: (ok=.*)", done.stdout)
    assert rows, done.stdout
    return {host: {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", row)} for host, row in rows}
