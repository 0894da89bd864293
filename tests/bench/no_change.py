"""A deploy that changes nothing, against a docker_container loop and a ping: python -m tests.bench.no_change [COUNT]"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import yaml

from tests.lab.guest import session
from tests.lab.guest_gear import OLLAMA_IMAGE
from tests.lab.guest_node import GuestNode
from tests.lab.models import tiny_gguf
from tests.lab.paths import LAB
from tests.lab.site import Site

PEER = LAB / "peer"  # the `ansible` package, for community.docker
ROUNDS = 4


def timed(site, playbook, **variables):
    """Seconds for the whole run, and for each task by name."""
    reports = site.folder / "junit"
    site.env.update(ANSIBLE_CALLBACKS_ENABLED="junit", JUNIT_OUTPUT_DIR=str(reports))
    began = time.monotonic()
    run = site.playbook(playbook, **variables)
    seconds = time.monotonic() - began
    assert not run.changed(), run.out
    (report,) = reports.iterdir()
    tasks = {case.get("name"): float(case.get("time")) for case in ElementTree.parse(report).iter("testcase")}
    report.unlink()
    return seconds, tasks


def play(site, task):
    (site.folder / "peer.yml").write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": [task]}]))
    return timed(site, "peer.yml")


def servers(count):
    return [{"name": f"chat-{at}", "sku": "s", "version": "0.24.0"} for at in range(1, count + 1)]


def measure(site, count):
    sku = {"version": "0.24.0"}
    spec = {"name": "prod", "skus": {"s": sku}, "instances": {"chat": {"sku": "s", "replicas": count}}}
    timed(site, "gpufleet.llm.deploy", gpufleet=spec)  # the first leaves the compiled core on the node
    # The same containers. Comparing nothing is the least work that the module can do, and keeps it from replacing them.
    container = {"name": "gpufleet-prod-chat-{{ item }}", "image": OLLAMA_IMAGE, "comparisons": {"*": "ignore"}}
    deploys, instances, pings, loop = [], [], [], 0
    for turn in range(1, ROUNDS + 1):
        deploys.append(timed(site, "gpufleet.llm.deploy", gpufleet=spec)[0])
        instances += play(site, {"gpufleet.llm.instances": {"owner": "prod", "instances": servers(count)}})[1].values()
        pings += play(site, {"ansible.builtin.ping": {}})[1].values()
        # A part of the loop in each round, so that other load slows both sides. Its playbook's start is not counted.
        part = {"community.docker.docker_container": container, "loop": list(range(turn, count + 1, ROUNDS))}
        loop += sum(play(site, part)[1].values())
        print(f"deploy {deploys[-1]:.1f} s, instances {instances[-1]:.1f} s, ping {pings[-1]:.1f} s", flush=True)
    deploy, task, ping = map(statistics.median, (deploys, instances, pings))
    print(f"instances task {task:.1f} s, ping task {ping:.1f} s: {task / ping:.2f} times a ping")
    print(f"deploy {deploy:.1f} s, docker_container loop {loop:.1f} s: {loop / deploy:.1f} times faster")


def main(count):
    if not PEER.exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", PEER, "ansible"], check=True
        )
    with session() as guest, tempfile.TemporaryDirectory() as folder:
        node, site = GuestNode(guest, runtime="docker"), Site(folder)
        node.install(tiny_gguf(Path(folder, "tiny.gguf")))
        site.env["ANSIBLE_COLLECTIONS_PATH"] = str(PEER)
        site.hosts = {"gpu1": {**guest.inventory_vars("root"), "gpufleet_state_dir": node.settings["state_dir"]}}
        try:
            for first in range(0, count, 8):
                node.converge(*servers(count)[first : first + 8])
            measure(site, count)
        finally:
            node.wipe()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 32)
