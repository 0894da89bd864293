"""What the tests of the real engine share."""

import contextlib
import json
import os
import shutil
import sys
import threading
from pathlib import Path

import yaml

from tests.lab.paths import REPOSITORY
from tests.lab.site import BIN, CARDS

SECRET = "correct-horse-battery"


def over_ssh(site, ssh_config, name="gpu1", cards=CARDS, **more):
    """A node's arguments. Every name is a ledger of its own, behind the one sshd."""
    state = site.state if name == "gpu1" else site.folder / name
    login = {"host": "labnode", "ssh_options": ["-F", str(ssh_config)], "python": sys.executable}
    return {**login, **site.settings, "state_dir": str(state), "gpus": cards, "engine_path": [str(BIN)], **more}


def cuttable(site, ssh_config):
    """Arguments for a node, and a function that makes it unreachable or reachable again."""
    config = site.folder / "ssh_config"

    def cut(is_cut=True):
        config.write_text("ProxyCommand false\n" * is_cut + ssh_config.read_text())

    cut(False)
    return {"ssh_options": ["-F", str(config), "-o", "ControlPath=none"]}, cut


def use_example(site, name, **config):
    shutil.copytree(REPOSITORY / "examples" / "pulumi" / name, site.folder, dirs_exist_ok=True)
    project = yaml.safe_load((site.folder / "Pulumi.yaml").read_text())
    project["runtime"]["options"]["virtualenv"] = str(BIN.parent)
    (site.folder / "Pulumi.yaml").write_text(yaml.safe_dump(project))
    site.pulumi("stack", "init", "dev")
    configure(site, **config)


def configure(site, **config):
    project, path = yaml.safe_load((site.folder / "Pulumi.yaml").read_text())["name"], site.folder / "Pulumi.dev.yaml"
    settings = {f"{project}:{name}": value for name, value in config.items()}
    path.write_text(yaml.safe_dump({**yaml.safe_load(path.read_text()), "config": settings}))


def state_of(site):
    """Each resource's outputs, by its name."""
    resources = json.loads(site.pulumi("stack", "export").out)["deployment"].get("resources", ())
    return {it["urn"].rpartition("::")[2]: it.get("outputs", {}) for it in resources}


@contextlib.contextmanager
def command_lines():
    """Gathers every command line that runs meanwhile."""
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.05):
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with contextlib.suppress(OSError):
                    seen.add(Path(f"/proc/{pid}/cmdline").read_text(errors="replace"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        done.set()
        watcher.join()
