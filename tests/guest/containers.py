"""The guest as a Docker node with a state folder of its own, asked through the node's entry."""

import json

from ansible_collections.gpufleet.llm.plugins.module_utils._render.unit import boot_unit_name
from tests.lab.guest_node import CORE
from tests.lab.node import Node

HOME = "/srv/containers"
OWNER = "dock"


class DockerNode(Node):
    def __init__(self, guest, state_dir=f"{HOME}/state", command="", client="docker"):
        self.guest, self.command, self.client = guest, command, client
        self.settings = {"runtime": "docker", "state_dir": state_dir}

    def send(self, request):
        return self.guest.run(f"{self.command} python3 {CORE}", input=request).stdout

    def attempt(self, *servers, **options):
        return super().attempt(*servers, owner=OWNER, **options)

    def errors(self, *servers, **options):
        """By server."""
        return {it["name"]: it["error"] for it in self.attempt(*servers, **options)["instances"] if it["error"]}

    def inspect(self, *names):
        return json.loads(self.guest.run([self.client, "inspect", *names]).stdout)

    def serving(self, *names):
        return self.inspect(*(f"gpufleet-{OWNER}-{name}" for name in names))

    def names(self):
        listing = [self.client, "ps", "-a", "--format", "{{.Names}}", "--filter", f"name=gpufleet-{OWNER}-"]
        return sorted(self.guest.run(listing).stdout.split())

    def wipe(self):
        listing = f"{self.client} ps -aq --filter name={OWNER}-"
        self.guest.run(f"{listing} | xargs -r {self.client} rm -f; rm -rf {self.settings['state_dir']}")
        unit = boot_unit_name(self.settings["state_dir"], "docker")
        self.guest.run(f"rm -f /etc/systemd/system/{unit} /etc/systemd/system/*.wants/{unit}")


def environment(container):
    return dict(item.split("=", 1) for item in container["Config"]["Env"])
