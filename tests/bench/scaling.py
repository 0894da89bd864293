"""How the planner's time grows from 50 nodes and 400 servers to ten times that: python -m tests.bench.scaling [CASE…]

It fails if a case costs more than twelve times as much.
"""

import gc
import random
import statistics
import sys
import time

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan

NODES, SERVERS, MOST, ROUNDS = 50, 400, 12, 5
CARDS = {"RTX 4090": 24564, "L40S": 46068, "A100": 81920}
WHOLE = ({"count": 2}, {"model": "A100"}, {"count": 1})
NODES_A_RACK = 5


def nodes(times):
    """Four cards each, so the cards are about enough for the servers, and some cases leave a few unplaced."""
    return [
        {
            "name": f"n{at}",
            "labels": {"site": "ams", "rack": f"r{at // NODES_A_RACK}"},
            "cpus": 64,
            "memory_mib": 262144,
            "gpus": [{"id": f"GPU-{card}", "model": model, "memory_mib": CARDS[model]} for card in range(4)],
        }
        for at in range(NODES * times)
        for model in [list(CARDS)[at % len(CARDS)]]
    ]


def _sku(dice, at):
    """Every tenth takes whole cards, so that fleets of any size are as crowded. No two are likely to be equal."""
    device = {"sharing": "shared", "memory": dice.randint(4000, 30000)} if at % 10 else WHOLE[at // 10 % len(WHOLE)]
    return {"devices": [device], "cpus": dice.randint(1000, 9000) / 1000, "memory": dice.randint(4096, 40960)}


def fleet(times, skus, replicas=1, rules=lambda at: {}):
    dice = random.Random(0)
    return {
        "name": "bench",
        "skus": {f"s{at}": _sku(dice, at) for at in range(skus)},
        "instances": {
            f"i{at}": {"sku": f"s{at % skus}", "replicas": replicas, **rules(at)}
            for at in range(SERVERS * times // replicas)
        },
    }


def deployed(spec, facts):
    """The nodes once the plan is carried out, and the spec without the instances that found no room."""
    result, held = plan(spec, facts), {node["name"]: [] for node in facts}
    lacking = {name.rpartition("-")[0] for name in result["unplaced"]}
    for name, it in result["placed"].items():
        if name.rpartition("-")[0] not in lacking:
            here = held[it["node"]]
            here.append({"name": name, "owner": "bench", **it, "watts": None, "port": 11434 + len(here)})
    instances = {name: it for name, it in spec["instances"].items() if name not in lacking}
    return {**spec, "instances": instances}, [{**node, "instances": held[node["name"]]} for node in facts]


def thirty_sizes(times):
    return fleet(times, 30), nodes(times)


def all_sizes_differ(times):
    return fleet(times, SERVERS * times), nodes(times)


def spread_and_budgets(times):
    """Every other rack has too little power for all its cards."""
    racks = range(NODES * times // NODES_A_RACK)
    budgets = [{"where": {"rack": f"r{at}"}, "cap_w": 7500 if at % 2 else 11000} for at in racks]
    budgets.append({"where": {"site": "ams"}, "cap_w": 10000 * len(racks)})
    return {**fleet(times, 30, 4, lambda at: {"spread": "rack"}), "facility": {"budgets": budgets}}, nodes(times)


def many_priorities(times):
    return fleet(times, 30, rules=lambda at: {"priority": at}), nodes(times)


def _half_new(times, change):
    """Each priority has a server that changes, and one that is new."""
    spec, facts = deployed(fleet(times, 30, rules=lambda at: {"priority": at // 2}), nodes(times))
    new = {f"i{at}-1" for at in range(1, SERVERS * times, 2)}
    facts = [{**it, "instances": [held for held in it["instances"] if held["name"] not in new]} for it in facts]
    return {**spec, "skus": {name: {**it, **change(it)} for name, it in spec["skus"].items()}}, facts


def priorities_and_more_cores(times):
    return _half_new(times, lambda sku: {"cpus": sku["cpus"] + 1})


def priorities_and_larger_slices(times):
    def larger(device):
        return {**device, "memory": device["memory"] + 1024} if "memory" in device else device

    return _half_new(times, lambda sku: {"devices": list(map(larger, sku["devices"]))})


def priorities_and_too_little_room(times):
    """Half as many servers again wait for room, among the same priorities."""
    spec, facts = priorities_and_more_cores(times)
    more = {f"j{at}": {"sku": f"s{at % 30}", "priority": at} for at in range(SERVERS * times // 2)}
    return {**spec, "instances": {**spec["instances"], **more}}, facts


def sizes_spread_and_budgets(times):
    spec, facts = spread_and_budgets(times)
    return {**spec, **fleet(times, SERVERS * times // 4, 4, lambda at: {"spread": "rack"})}, facts


def nothing_to_change(times):
    return deployed(*all_sizes_differ(times))


CASES = (
    thirty_sizes,
    all_sizes_differ,
    spread_and_budgets,
    many_priorities,
    priorities_and_more_cores,
    priorities_and_larger_slices,
    priorities_and_too_little_room,
    sizes_spread_and_budgets,
    nothing_to_change,
)


def seconds(inputs):
    """Processor time."""
    gc.collect()
    began = time.process_time()
    plan(*inputs)
    return time.process_time() - began


def compare(case):
    """The sizes take turns, so that both meet the same load on the machine."""
    small, large = case(1), case(10)
    results = [plan(*small), plan(*large)]
    rounds = [(statistics.mean(seconds(small) for _ in range(3)), seconds(large)) for _ in range(ROUNDS)]
    short, long = map(statistics.median, zip(*rounds))
    steps, unplaced = (" and ".join(str(len(it[part])) for it in results) for part in ("steps", "unplaced"))
    times = f"{short:.3f} s and {long:.2f} s, {long / short:.1f} times"
    print(f"{case.__name__}: {times}; {steps} steps, {unplaced} unplaced", flush=True)
    return long / short


if __name__ == "__main__":
    sys.exit(max([compare(case) for case in CASES if case.__name__ in sys.argv or not sys.argv[1:]]) > MOST)
