import pytest
from ansible.errors import AnsibleFilterError

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan

from .fleets import fleet, holding, node, nodes_of, steps

RESEARCH = {
    "selector": {"team": "ml"},
    "max_instances": 20,
    "resources": {
        "cpus": {"min": 1, "max": 32, "total": 128, "price": 0.0005},
        "memory": {"min": "1GiB", "max": "128GiB", "total": "1024GiB", "price": 0.0001},
        "gpus": {"max": 4, "total": 8, "price": 0.02, "constraints": {"memory": {"min": "16GiB", "max": "64GiB"}}},
    },
    "free": {"max_instances": 2, "resources": {"cpus": {"max": 2, "total": 4}, "memory": {"max": "4GiB"}}},
    "min_minutes": 10,
}
NODES = [node(*["L4"] * 8, name=name, labels={"team": team}) for name, team in (("a", "web"), ("b", "ml"), ("c", "ml"))]


def pooled(sku=None, pool=RESEARCH, nodes=NODES, flags=None, **instances):
    instances = {name: {"pool": "p", **it} for name, it in (instances or {"x": {}}).items()}
    return plan({**fleet(sku, **instances), "pools": {"p": pool}}, nodes, **(flags or {}))


def test_requests_are_raised_to_minimums_and_constraints_on_the_pools_nodes():
    assert pooled()["placed"]["x-1"] == {"node": "b", "cpus": 1, "memory_mib": 1024, "watts": 5, "devices": []}
    assert pooled({"devices": [{"count": 2}]})["placed"]["x-1"]["memory_mib"] == 32 * 1024


@pytest.mark.parametrize(
    ("sku", "said"),
    [
        ({"cpus": 33}, "it asks for cpus: 33, and pool p allows at most 32 a server."),
        ({"memory": "65GiB", "devices": [{}]}, "memory: 65 GiB, and pool p allows at most 64 GiB for gpus: 1."),
    ],
)
def test_a_request_above_a_maximum_is_refused_with_both_numbers(sku, said):
    assert said in pooled(sku)["unplaced"]["x-1"]


def test_chained_constraints_give_one_result_in_any_order():
    resources = {
        "memory": {"max": "40GiB", "constraints": {"disk": {"min": "2GiB"}}},
        "cpus": {"constraints": {"memory": {"min": "4GiB"}}},
        "gpus": {"min": 1, "constraints": {"cpus": {"min": 8}}},
    }
    for order in (resources, dict(reversed(resources.items()))):
        placed = pooled(pool={"resources": order})["placed"]["x-1"]
        assert (len(placed["devices"]), placed["cpus"], placed["memory_mib"]) == (1, 8, 32 * 1024)
        assert (
            "is raised to memory: 64 GiB"
            in pooled({"devices": [{"count": 2}]}, {"resources": order})["unplaced"]["x-1"]
        )


def test_constraints_that_raise_one_another_for_ever_are_refused():
    resources = {
        "cpus": {"min": 1, "constraints": {"seats": {"min": 2}}},
        "seats": {"constraints": {"cpus": {"min": 2}}},
    }
    assert "without end" in pooled(pool={"resources": resources})["unplaced"]["x-1"]


def test_totals_go_to_the_higher_priority_and_what_fits_no_node_holds_nothing():
    result = pooled(
        low={"replicas": 8, "devices": [{}]},
        high={"replicas": 3, "priority": 1, "devices": [{"count": 2}]},
        nowhere={"priority": 2, "devices": [{"model": "A100", "count": 4}]},
    )
    assert list(result["placed"]) == ["high-1", "high-2", "high-3", "low-1", "low-2"]
    assert result["unplaced"]["low-3"] == "pool p has 8 of its total of 8 gpus in use, and it needs 1 more."


def test_the_free_tier_sees_only_its_resources_and_counts_against_both():
    free = {"tier": "free"}
    assert "has no gpus" in pooled({"devices": [{}]}, x=free)["unplaced"]["x-1"]
    three = pooled(x={**free, "replicas": 3})
    assert (three["placed"]["x-2"]["cpus"], three["cost"]["per_hour"]) == (1, 0)
    assert "the free tier of pool p allows 2 instances" in three["unplaced"]["x-3"]
    both = pooled(pool={**RESEARCH, "max_instances": 2}, x={"replicas": 2, "priority": 1}, y=free)
    assert both["unplaced"] == {"y-1": "pool p allows 2 instances (max_instances), and has 2."}


def test_a_lowered_quota_evicts_nothing_and_counts_what_runs_first():
    nodes = [node(running=[holding("x-1", cpus=2), holding("x-2", cpus=2)])]
    result = pooled({"cpus": 2}, {"resources": {"cpus": {"total": 3}}}, nodes, x={"replicas": 2}, a={"priority": 9})
    assert (steps(result), list(result["unplaced"])) == ([], ["a-1"])


def test_disk_and_own_resources_are_counted_and_never_exceed_a_machine():
    pool = {"resources": {"disk": {"min": "60GiB"}, "licences": {"total": 2}}}
    nodes = [node(name=name, disk_mib=100 * 1024) for name in "abc"]
    assert nodes_of(pooled({"resources": {"licences": 1}}, pool, nodes, x={"replicas": 3})) == {"x-1": "a", "x-2": "b"}
    assert "3 have too little disk" in pooled({}, pool, nodes, x={"replicas": 4})["unplaced"]["x-4"]


def test_cost_is_decimal_and_a_bill_is_for_whole_minutes_and_at_least_the_least():
    sku = {"cpus": 3, "devices": [{}]}
    assert pooled(sku, x={"replicas": 3})["cost"] == {
        "per_hour": 4.158,
        "instances": {f"x-{n}": 1.386 for n in (1, 2, 3)},
    }
    assert [pooled(sku, flags={"minutes": it})["cost"]["total"] for it in (1, 10.1)] == [0.231, 0.2541]


def test_a_price_list_is_chosen_and_an_unknown_one_is_an_error():
    pool = {
        "resources": {
            "cpus": {"min": 1, "price": {"EUR": 0.1, "USD": 0.2}},
            "memory": {"min": 512, "price": {"EUR": 1}},
        }
    }
    assert [pooled(pool=pool, flags={"price_list": it})["cost"]["per_hour"] for it in ("EUR", "USD")] == [36, 12]
    for flags, said in (({"price_list": "GBP"}, 'no price is in "GBP"'), ({}, "prices in EUR, USD")):
        with pytest.raises(AnsibleFilterError, match=said):
            pooled(pool=pool, flags=flags)


@pytest.mark.parametrize(
    ("instance", "pool", "said"),
    [
        ({"pool": "q"}, {}, 'instances.x.pool: there is no pool "q"'),
        ({"tier": "free"}, {}, "instances.x.tier: pool p has no free tier"),
        ({"resources": {"seats": 1}}, {}, "instances.x.resources.seats: is no resource of pool p"),
        ({}, {"resources": {"cpus": {"min": 2, "max": 1}}}, "pools.p.resources.cpus.min: is above max"),
        ({}, {"resources": {"memory": {"max": "lots"}}}, "pools.p.resources.memory.max: expected a size"),
        ({}, {"resources": {"gpus": {"constraints": {"memroy": {}}}}}, 'Did you mean "memory"'),
    ],
)
def test_a_mistake_in_a_pool_is_named(instance, pool, said):
    with pytest.raises(AnsibleFilterError, match=said):
        pooled(pool=pool, x=instance)
