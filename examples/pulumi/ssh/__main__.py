"""A fleet over several SSH nodes. Its spec, fleet.yml, is the one that Ansible takes.

pulumi stack init dev
pulumi config set --path nodes.gpu1.host ubuntu@gpu1.example.org    # and any other argument of Node
pulumi config set --path nodes.gpu1.become true
pulumi config set --path nodes.gpu2.host ubuntu@gpu2.example.org
pulumi config set --path nodes.gpu2.become true
pulumi up
"""

from pathlib import Path

import pulumi
import yaml

import pulumi_gpufleet as gpufleet

nodes = [gpufleet.Node(name, **args) for name, args in pulumi.Config().require_object("nodes").items()]
spec = yaml.safe_load(Path("fleet.yml").read_bytes())["gpufleet"]
fleet = gpufleet.Fleet("fleet", nodes=nodes, **spec)

pulumi.export("urls", fleet.urls)
pulumi.export("tunnels", fleet.tunnels)
pulumi.export("cards", fleet.cards)
pulumi.export("inventory", fleet.inventory)
