"""Small seeded fleets with a little of everything, and the specs that follow one another on them."""

import copy
import random

CARDS = [
    {"vendor": "nvidia", "model": "RTX 4090", "memory_mib": 24564},
    {"vendor": "nvidia", "model": "RTX 4090", "memory_mib": 24564},
    {"vendor": "nvidia", "model": "A100", "memory_mib": 81920},
    {"vendor": "nvidia", "model": "A100", "memory_mib": 81920, "mig": 2},
    {"vendor": "nvidia", "model": "GB10"},
    {"vendor": "amd", "model": "MI210", "memory_mib": 65536, "device_nodes": ["/dev/dri/renderD128"]},
    {"vendor": "amd", "model": "RX 7900 XTX", "memory_mib": 24560, "device_nodes": ["/dev/dri/renderD129"]},
    {"vendor": "acme", "model": "X1", "memory_mib": 16384},
]
REQUESTS = [
    *[{}] * 4,
    {"count": 2},
    {"model": "A100"},
    {"vendor": "amd"},
    {"memory": "40G"},
    {"id": "GPU-1"},
    {"sharing": "mig"},
    *({"sharing": "shared", "memory": size} for size in ("6G", "10G", "10G", "20G", "30%", "60%")),
    {"sharing": "shared", "memory": "8G", "count": 2},
    {"sharing": "hami", "memory": "10G"},
]
NO_DOCKER = {"docker": "There is no Docker."}
RUNTIMES = [
    *[{}] * 4,
    {"podman": True},
    {"podman": True, "cdi_names": ["nvidia.com/gpu=GPU-0"]},
    {"unusable": NO_DOCKER},
    {"unusable": {**NO_DOCKER, "systemd": "It needs root."}, "no_firewall": "It needs root."},
    {"setting": "process", "missing_programs": {"vllm any": "vllm is not installed."}},
    {"setting": "systemd", "missing_paths": ["/usr/local/vgpu/libvgpu.so"]},
    {"setting": "docker", "unusable": NO_DOCKER},
]
SKU_KEYS = {
    "cpus": [0.5, 1, 2, 3, 5],
    "memory": ["2G", "6G", "12G"],
    "watts": [200],
    "context": [2048, 4096],
}
RARE_SKU_KEYS = {"image": ["mine"], "volumes": [["/data"]], "env": [{"OLLAMA_VULKAN": "1"}]}
INSTANCE_KEYS = {
    "port": [8000, 8001, "8000-8001", "8001-8002", "8000-8003"],
    "replicas": [0, 2, 2, 3],
    "priority": [1, 2],
    "bind": ["private"],
}
RARE_INSTANCE_KEYS = {
    "spread": ["rack", "node"],
    "selector": [{"rack": "r1"}],
    "node": ["n0"],
    "prefer_node": ["n1"],
    "pool": ["p"],
    "state": ["stopped"],
    "network": ["apps"],
    "allow_from": [["10.0.0.0/8"]],
    "max_unavailable": [2],
    "replaces": ["old"],
}


def _some(dice, keys, chance):
    return {name: dice.choice(values) for name, values in keys.items() if dice.random() < chance}


def _card(dice, at):
    card = {"id": f"GPU-{at}", "index": at, **dice.choice(CARDS)}
    if "mig" in card:
        card["mig"] = [{"id": f"MIG-{at}-{part}", "profile": "3g.40gb", "memory_mib": 40192} for part in range(2)]
    return card


def _others(dice, gpus, at):
    """Another owner's server, a program that uses some memory, and a server to take over."""
    plain = [gpu for gpu in gpus if "mig" not in gpu]
    kinds = [
        ({"name": "a-1", "owner": "lab", "cpus": 2, "port": 8003 + at}, dice.choice(["exclusive", "shared"]), 8192),
        ({"name": "desktop", "foreign": True}, "shared", dice.choice([300, 5000])),
        ({"name": "old", "foreign": True, "port": 11434 + at}, "exclusive", None),
    ]
    for gpu, (workload, sharing, size) in zip(dice.sample(plain, len(plain)), dice.sample(kinds, len(kinds))):
        if dice.random() < 0.15:
            yield {**workload, "devices": [{"id": gpu["id"], "sharing": sharing, "memory_mib": size}]}


def _node(dice, at):
    gpus = [_card(dice, card) for card in range(dice.randint(0, 5))]
    return {
        "name": f"n{at}",
        "labels": {"rack": dice.choice(["r1", "r2"])},
        "cpus": dice.choice([6, 8, 32]),
        "memory_mib": dice.choice([16384, 65536]),
        "gpus": gpus,
        "instances": list(_others(dice, gpus, at)),
        "listening": [8001] if dice.random() < 0.1 else [],
        "addresses": {"private": f"10.0.0.{at + 1}"} if dice.random() < 0.85 else {},
        "runtimes": dice.choice(RUNTIMES),
    }


def _devices(dice):
    return [dice.choice(REQUESTS) for _ in range(dice.choice([0, 1, 1, 1, 1, 2, 2]))]


def _sku(dice):
    engine = dice.choice(["ollama", "ollama", "ollama", "vllm", "sglang"])
    models = ["m"] if engine == "ollama" else ["org/m"]
    keys = {**_some(dice, SKU_KEYS, 0.5), **_some(dice, RARE_SKU_KEYS, 0.08)}
    return {"engine": engine, "models": models, "devices": _devices(dice), **keys}


def _instance(dice, name):
    return {"sku": name, **_some(dice, INSTANCE_KEYS, 0.35), **_some(dice, RARE_INSTANCE_KEYS, 0.06)}


def _facility(dice):
    budgets = [{"where": dice.choice([{}, {"rack": "r1"}]), "cap_w": dice.choice([1200, 2000, 3000])}]
    holds = [{"where": {"node": "n0"}, "drain": dice.random() < 0.7}]
    return {"budgets": budgets if dice.random() < 0.2 else [], "holds": holds if dice.random() < 0.1 else []}


def _changed(dice, before):
    spec = {**copy.deepcopy(before), "prune": dice.random() < 0.8, "facility": _facility(dice)}
    for name in "abcde":
        roll = dice.random()
        if name not in spec["instances"]:
            if roll < (0.3 if before["instances"] else 0.7):
                spec["skus"][name], spec["instances"][name] = _sku(dice), _instance(dice, name)
        elif roll < 0.12:
            del spec["instances"][name]
        elif roll < 0.35:
            spec["skus"][name]["devices"] = _devices(dice)
        elif roll < 0.6:
            spec["skus"][name].update(_some(dice, SKU_KEYS, 0.5))
        elif roll < 0.68:
            spec["skus"][name] = _sku(dice)
        elif roll < 0.85:
            spec["instances"][name] = _instance(dice, name)
    return spec


def draw(seed):
    """The facts of one to four nodes, and three specs."""
    dice = random.Random(seed)
    nodes = [_node(dice, at) for at in range(dice.randint(1, 4))]
    if dice.random() < 0.4:
        nodes[0]["gateways"] = [{"owner": "prod"}]
    if dice.random() < 0.1:
        nodes = [{**node, "network_id": "one"} for node in nodes]
    specs = [{"name": "prod", "skus": {}, "instances": {}, "pools": {"p": {"resources": {"gpus": {"total": 3}}}}}]
    for _ in range(3):
        specs.append(_changed(dice, specs[-1]))
    return nodes, specs[1:]
