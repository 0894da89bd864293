"""What holds for any fleet: with budgets, pools, holds, priorities and a change from one spec to another."""

from collections import Counter
from unittest.mock import ANY

from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan

from .fleets import MEMORY, applied, node, slice_of

CPUS, POOL_GPUS = 8, 3
RACKS = st.sampled_from(["r1", "r2"])
REQUESTS = st.sampled_from([{}, {"count": 2}, {"model": "A100"}, {"id": "B"}, slice_of("10G"), slice_of("60%")])
INSTANCES = st.fixed_dictionaries(
    {"sku": st.sampled_from("st"), "replicas": st.integers(0, 4), "devices": st.lists(REQUESTS, max_size=2)},
    optional={
        "priority": st.integers(0, 2),
        "spread": st.sampled_from(["rack", "node"]),
        "selector": st.fixed_dictionaries({"rack": RACKS}),
        "prefer_node": st.just("gpu1"),
        "port": st.sampled_from([8000, "8000-8001"]),
        "pool": st.just("p"),
    },
)
SKUS = st.fixed_dictionaries({"cpus": st.integers(0, 5)}, optional={"watts": st.just(300)})
CAPS = st.lists(st.sampled_from([0, 900, 1500, 2500]), min_size=2, max_size=2)
FLEETS = st.fixed_dictionaries(
    {
        "name": st.just("prod"),
        "prune": st.just(True),
        "skus": st.fixed_dictionaries({"s": SKUS, "t": SKUS}),
        "instances": st.dictionaries(st.sampled_from("vwxyz"), INSTANCES),
        "pools": st.just({"p": {"resources": {"gpus": {"total": POOL_GPUS}}}}),
    }
)
HOLDS = st.lists(
    st.fixed_dictionaries({"where": st.fixed_dictionaries({"rack": RACKS}), "drain": st.booleans()}), max_size=1
)
NODES = st.lists(st.tuples(st.lists(st.sampled_from(list(MEMORY)), max_size=4), RACKS), min_size=1, max_size=4).map(
    lambda drawn: [
        node(*models, name=f"gpu{at}", cpus=CPUS, labels={"site": "ams", "rack": rack})
        for at, (models, rack) in enumerate(drawn)
    ]
)


def within(spec, caps, holds=()):
    budgets = [{"where": where, "cap_w": cap} for where, cap in zip(({"rack": "r1"}, {"site": "ams"}), caps)]
    return {**spec, "facility": {"budgets": budgets, "holds": list(holds)}}


def carried_out(spec, result, nodes):
    """Facts show the watts that a spec declares, and its one port."""

    def as_read(held):
        instance = spec["instances"].get(held["name"][0])
        if held["name"] not in result["placed"]:
            return held
        return {**held, "watts": spec["skus"][instance["sku"]].get("watts")}

    return [{**it, "instances": list(map(as_read, it["instances"]))} for it in applied(result, nodes)]


def assert_not_overbooked(nodes):
    for it in nodes:
        assert sum(held["cpus"] for held in it["instances"]) <= CPUS
        used = Counter()
        for device in (device for held in it["instances"] for device in held["devices"]):
            used[device["id"]] += device["memory_mib"]
        assert all(used[gpu["id"]] <= gpu["memory_mib"] for gpu in it["gpus"])


def shuffled(dice, spec, nodes):
    def mixed(items):
        return dice.sample(list(items), len(items))

    nodes = [{**it, "gpus": mixed(it["gpus"]), "instances": mixed(it["instances"])} for it in mixed(nodes)]
    facility = {**spec["facility"], "budgets": mixed(spec["facility"]["budgets"])}
    return {**spec, "facility": facility, "instances": dict(mixed(spec["instances"].items()))}, nodes


@settings(max_examples=60)
@given(FLEETS, CAPS, NODES, st.randoms(use_true_random=False))
def test_a_first_plan_passes_no_limit_is_final_and_ignores_order(spec, caps, nodes, dice):
    spec = within(spec, caps)
    result = plan(spec, nodes)
    after = carried_out(spec, result, nodes)
    assert_not_overbooked(after)
    for domain in (it for it in result["power"] if it["limit_w"]):
        assert domain["used_w"] <= max(domain["limit_w"], 150 * len(domain["nodes"]))
    pooled = (it for name, it in result["placed"].items() if "pool" in spec["instances"][name[0]])
    assert sum(len(it["devices"]) for it in pooled) <= POOL_GPUS
    fixed = Counter(
        it["node"] for name, it in result["placed"].items() if spec["instances"][name[0]].get("port") == 8000
    )
    assert max(fixed.values(), default=0) <= 1
    assert plan(*shuffled(dice, spec, nodes)) == {**result, "warnings": ANY}
    if all("port" not in it for it in spec["instances"].values()):  # a plan does not show the ports that it chose
        assert plan(spec, after)["steps"] == []


def without_ports(spec):
    return {**spec, "instances": {name: {**it, "port": None} for name, it in spec["instances"].items()}}


@settings(max_examples=60)
@given(FLEETS.map(without_ports), FLEETS.map(without_ports), CAPS, HOLDS, NODES, st.randoms(use_true_random=False))
def test_a_change_overbooks_nothing_is_final_and_ignores_order(first, second, caps, holds, nodes, dice):
    first, second = within(first, caps), within(second, caps, holds)
    nodes = carried_out(first, plan(first, nodes), nodes)
    result = plan(second, nodes)
    after = carried_out(second, result, nodes)
    assert_not_overbooked(after)
    assert {name for wave in result["waves"] for name in wave} == {it["instance"] for it in result["steps"]}
    assert plan(*shuffled(dice, second, nodes)) == {**result, "warnings": ANY}
    assert plan(second, after)["steps"] == []


@settings(max_examples=40)
@given(FLEETS, CAPS, NODES)
def test_lower_priorities_never_cost_a_higher_one_its_place(spec, caps, nodes):
    spec = within(spec, caps)
    high = {name: it for name, it in spec["instances"].items() if it.get("priority")}
    result = plan(spec, nodes)
    placed = {name: it for name, it in result["placed"].items() if name[0] in high}
    only_high = without_ports({**spec, "instances": high})
    if only_high["instances"] == {name: {"port": None, **it} for name, it in high.items()}:
        assert plan(only_high, carried_out(spec, {**result, "placed": placed}, nodes))["steps"] == []
