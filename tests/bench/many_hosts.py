"""Reading many nodes, against a ping: python -m tests.bench.many_hosts [HOSTS]

Each host has a connection of its own to one real sshd on loopback, its own state folder, and eight declared cards.
The reading is deploy's own, with its check of the spec.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from tests.lab.site import CARDS, Site
from tests.lab.sshd import running_sshd

ROUNDS, FORKS = 3, 10
READING = Path(__file__).parents[2] / "ansible_collections/gpufleet/llm/playbooks/tasks/read.yml"
TASKS = ({"ansible.builtin.ping": {}}, {"ansible.builtin.import_tasks": str(READING)})
DEPLOY = yaml.safe_load((READING.parents[1] / "deploy.yml").read_text())[0]
SPEC = {
    "name": "prod",
    "skus": {"chat": {"version": "0.24.0", "models": ["llama3.1:8b"], "devices": [{"model": "RTX 4090"}]}},
    "instances": {"chat": {"sku": "chat", "replicas": 100}},
}


def timed(site, task):
    """Seconds for a whole playbook of that one task, and the controller's processor time."""
    (site.folder / "play.yml").write_text(yaml.safe_dump([{**DEPLOY, "hosts": "all", "tasks": [task]}]))
    began, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    site.playbook("play.yml", "--forks", FORKS, gpufleet=SPEC)
    return time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def one_round(site):
    (ping, ping_cpu), (facts, cpu) = (timed(site, task) for task in TASKS)
    print(f"ping {ping:.1f} s ({ping_cpu:.1f} s on the controller), reading {facts:.1f} s ({cpu:.1f} s)", flush=True)
    return facts / ping


def main(count):
    with tempfile.TemporaryDirectory() as folder, running_sshd(Path(folder, "ssh")) as ssh_config:
        site = Site(folder)
        site.hosts = {
            f"gpu{at}": {
                "ansible_host": "labnode",
                "ansible_ssh_args": f"-C -F {ssh_config} -o ControlMaster=auto -o ControlPersist=120",
                "ansible_control_path": f"{folder}/{at}.sock",
                "ansible_python_interpreter": sys.executable,
                "gpufleet_state_dir": f"{folder}/state{at}",
                "gpufleet_gpus": [{**CARDS[0], "id": f"GPU-{at}-{card}"} for card in range(8)],
            }
            for at in range(count)
        }
        try:
            timed(site, TASKS[1])  # opens the connections, and leaves the compiled core on the nodes
            ratios = [one_round(site) for _ in range(ROUNDS)]
        finally:
            for socket in Path(folder).glob("*.sock"):
                subprocess.run(["ssh", "-S", socket, "-O", "exit", "labnode"], env=site.env, capture_output=True)
    print(f"{count} hosts: {statistics.median(ratios):.2f} times a ping")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
