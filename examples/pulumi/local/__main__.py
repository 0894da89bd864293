"""A small model on this machine, with two cards that are declared rather than real.

pulumi stack init dev && pulumi up
"""

import pulumi

import pulumi_gpufleet as gpufleet

config = pulumi.Config()
cards = [{"id": f"GPU-example-{number}", "model": "NVIDIA GeForce RTX 4090", "memory_mib": 24564} for number in (1, 2)]

node = gpufleet.Node("here", local=True, runtime="process", gpus=cards, state_dir=config.get("state_dir"))
sku = gpufleet.Sku(
    "small",
    models=[gpufleet.ModelArgs(name="small", from_=config.get("model") or "hf://HuggingFaceTB/SmolLM2-135M-Instruct")],
    devices=[gpufleet.DeviceArgs(model="RTX 4090", count=config.get_int("cards") or 1)],
    require_gpu=False,  # declared cards compute nothing; drop this on real ones
)
chat = gpufleet.Instance("chat", node=node, sku=sku)

pulumi.export("url", chat.url)
pulumi.export("cards", chat.cards)
