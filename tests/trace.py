"""The Alibaba GPU trace of ../shared/data/gpu-trace as a fleet, drawn by the method in its README."""

import csv
import random

from tests.lab.paths import REPOSITORY

FOLDER = REPOSITORY.parent / "shared/data/gpu-trace"
CARD_MIB = 16000  # the trace has no sizes, only thousandths of a card
PUBLISHED_BEST = {"default": 95.23, "gpuspec33": 87.84, "gpushare100": 86.64, "multigpu50": 97.09}


def rows(name):
    with (FOLDER / f"openb_{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def nodes(times=1):
    return [
        {
            "name": f"{row['sn']}-{copy}",
            "cpus": int(row["cpu_milli"]) / 1000,
            "memory_mib": int(row["memory_mib"]),
            "gpus": [
                {"id": f"GPU-{at}", "model": row["model"], "memory_mib": CARD_MIB} for at in range(int(row["gpu"]))
            ],
        }
        for copy in range(times)
        for row in rows("node_list_gpu_node")
    ]


def demand(pod):
    return int(pod["num_gpu"]) * int(pod["gpu_milli"])


def arrivals(name, seed):
    """The pods of a run to 130% of the capacity that have arrived when the demand reaches 100%."""
    dice, capacity = random.Random(seed), 1000 * sum(int(row["gpu"]) for row in rows("node_list_gpu_node"))
    original = sorted(rows(f"pod_list_{name}"), key=lambda pod: pod["name"])
    pods = dice.sample(original, len(original))
    total = sum(map(demand, pods))
    while total > 1.3 * capacity:
        total -= demand(pods.pop(dice.randrange(len(pods))))
    while total + int((pod := dice.choice(original))["gpu_milli"]) <= 1.3 * capacity:
        pods.append(pod)
        total += demand(pod)
    arrived, total = [], 0
    for pod in pods:
        total += demand(pod)
        if total > capacity:
            break
        arrived.append(pod)
    return arrived


def sku(pod):
    found = {"cpus": int(pod["cpu_milli"]) / 1000, "memory": int(pod["memory_mib"])}
    if demand(pod):
        device = {"count": int(pod["num_gpu"])}
        if pod.get("gpu_spec"):
            device["model"] = pod["gpu_spec"].split("|")
        if int(pod["gpu_milli"]) < 1000:
            device.update(sharing="shared", memory=int(pod["gpu_milli"]) * CARD_MIB // 1000)
        found["devices"] = [device]
    return found


def fleet(pods):
    """`pods` by the name of their instance. Equal pods share a SKU."""
    skus, instances = {}, {}
    for name, pod in pods.items():
        written = sku(pod)
        instances[name] = {"sku": skus.setdefault(repr(written), (f"s{len(skus)}", written))[0]}
    return {"name": "trace", "skus": dict(skus.values()), "instances": instances}


def allocation(placed, facts):
    """In percent, after a check that nothing is overbooked."""
    free = {node["name"]: {"cpus": node["cpus"], "memory_mib": node["memory_mib"]} for node in facts}
    cards = {(node["name"], gpu["id"]): CARD_MIB for node in facts for gpu in node["gpus"]}
    for allocation in placed.values():
        for resource in ("cpus", "memory_mib"):
            free[allocation["node"]][resource] -= allocation[resource]
        for device in allocation["devices"]:
            cards[allocation["node"], device["id"]] -= device["memory_mib"]
    assert min(cards.values()) >= 0
    assert min(left for node in free.values() for left in node.values()) > -1e-6
    return 100 * (1 - sum(cards.values()) / (CARD_MIB * len(cards)))


def running(facts, placed):
    """The nodes, once the plan is carried out."""
    held = {node["name"]: [] for node in facts}
    for name, allocation in placed.items():
        held[allocation["node"]].append({"name": name, "owner": "trace", **allocation})
    return [{**node, "instances": held[node["name"]]} for node in facts]


def in_batches(plan, pods, facts, batches):
    """What is placed when the pods arrive in so many batches. A pod that does not fit is dropped."""
    kept, placed = {}, {}
    for batch in range(batches):
        first, last = (len(pods) * at // batches for at in (batch, batch + 1))
        kept.update({f"p{at}": pods[at] for at in range(first, last)})
        result = plan(fleet(kept), running(facts, placed))
        assert all(step["action"] == "create" for step in result["steps"])
        placed = result["placed"]
        kept = {name: pod for name, pod in kept.items() if f"{name}-1" in placed}
    return placed
