"""From an empty OpenStack project to a model answering. The server costs money until it is shelved or destroyed.

export OS_CLOUD=mycloud
pulumi stack init dev
pulumi config set allow_from 198.51.100.7    # the address that you connect from
pulumi up
pulumi config set state shelved && pulumi up    # stop paying for the cards
"""

import pulumi

import pulumi_gpufleet as gpufleet

config = pulumi.Config()

node = gpufleet.OpenStackNode(
    "gpu1",
    gpu=["4090-24", "a5000", "a100-80"],
    allow_from=config.require("allow_from").split(","),
    identity_file=config.get("identity_file") or "~/.ssh/id_ed25519",
    volume_size="200GiB",
    state=config.get("state") or "active",
)
sku = gpufleet.Sku("chat-8b", models=["llama3.1:8b"], devices=[gpufleet.DeviceArgs(count=1)])
chat = gpufleet.Instance("chat", node=node, sku=sku)

pulumi.export("flavor", node.flavor)
pulumi.export("url", chat.url)
pulumi.export("tunnel", chat.tunnel)  # run this, and the URL works from here
pulumi.export("inventory", node.inventory)
