import pytest
from ansible.errors import AnsibleFilterError

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan

from .fleets import applied, fleet, holding, node, nodes_of, slice_of, steps

NOW = 1767000000


def racked(name, rack, *, site="ams", cards=1, card=None, **more):
    found = node(*["RTX 4090"] * cards, name=name, labels={"site": site, "rack": rack}, **more)
    return {**found, "gpus": [{**gpu, "power_limit_w": 450, **(card or {})} for gpu in found["gpus"]]}


def budgeted(spec, *budgets, **facility):
    return {**spec, "facility": {"budgets": list(budgets), **facility}}


def domain(result, **where):
    (found,) = [it for it in result["power"] if it["where"] == where]
    return found


R1 = {"where": {"rack": "r1"}, "cap_w": 6000, "other_w": 300}


def test_a_domain_adds_its_nodes_and_other_load_to_reserved_and_measured():
    nodes = [racked("gpu1", "r1", card={"power_w": 31}, cpu_power_w=180, read_at=NOW)]
    result = plan(budgeted(fleet({"cpus": 4}, chat=[{}]), R1), nodes, now=NOW)
    assert result["placed"]["chat-1"]["watts"] == 470
    assert result["power"][0] == {
        "where": {"site": "ams", "rack": "r1"},
        "nodes": ["gpu1"],
        "reserved_w": 920,
        "measured_w": 661,
        "used_w": 920,
        "limit_w": 5400,
    }
    assert (domain(result, site="ams")["reserved_w"], domain(result, site="ams")["limit_w"]) == (920, None)


@pytest.mark.parametrize(
    ("age", "power_w", "measured"), [(300, 600, 750), (301, 600, 600), (0, None, 600), (0, 0, 600)]
)
def test_a_stale_or_silent_reading_counts_as_reserved(age, power_w, measured):
    nodes = [racked("a", "r1", card={"power_w": power_w}, read_at=NOW - age)]
    found = domain(plan(fleet(x=[{}]), nodes, now=NOW), site="ams", rack="r1")
    assert (found["measured_w"], found["used_w"]) == (measured, measured)


def test_a_shared_card_counts_once_and_declared_watts_as_declared():
    slices = fleet(x={"replicas": 3, "devices": [slice_of("4G")]})
    assert domain(plan(slices, [racked("a", "r1")]), site="ams")["reserved_w"] == 450 + 150
    slices["skus"]["s"]["watts"] = "0.1kW"
    assert domain(plan(slices, [racked("a", "r1")]), site="ams")["reserved_w"] == 300 + 150


def test_every_enclosing_budget_limits_and_the_refusal_says_by_how_much():
    nodes = [racked("a", "r1", cards=4), racked("b", "r2", cards=4)]
    spec = budgeted(
        fleet(x={"replicas": 6, "devices": [{}]}),
        {"where": {"rack": "r1"}, "cap_w": 700},
        {"where": {"site": "ams"}, "cap_w": 2000},
        margin=0,
    )
    result = plan(spec, nodes)
    assert len(result["placed"]) == 3
    assert list(nodes_of(result).values()).count("a") <= 1
    assert "would take site ams 100 W over its limit" in result["unplaced"]["x-4"]


def test_one_rack_name_in_two_sites_is_two_domains_and_a_budget_without_nodes_is_listed():
    nodes = [racked("a", "r1"), racked("b", "r1", site="fra")]
    empty = {"where": {"site": "ams", "rack": "r9"}, "cap_w": 0, "other_w": 40}
    result = plan(budgeted(fleet(x={"replicas": 2, "devices": [{}]}), {**R1, "cap_w": 1000}, empty), nodes)
    assert not result["unplaced"]
    assert domain(result, site="fra", rack="r1")["used_w"] == 900
    assert domain(result, site="ams", rack="r9") == {
        **domain(result, site="ams", rack="r9"),
        "nodes": [],
        "limit_w": None,
    }
    assert domain(result, site="ams")["used_w"] == 940


def test_measured_and_other_owners_watts_keep_a_server_out():
    spec = budgeted(fleet(x=[{}]), {"where": {"node": "a"}, "cap_w": 1000}, margin=0)
    assert not plan(spec, [racked("a", "r1", cards=2)])["unplaced"]
    assert plan(spec, [racked("a", "r1", cards=2, cpu_power_w=900)])["unplaced"]
    assert plan(spec, [racked("a", "r1", cards=2, running=[holding("y-1", "A", owner="other")])])["unplaced"]


def test_being_over_a_limit_evicts_nothing_but_refuses_growth():
    nodes = [racked("a", "r1", cards=2, running=[holding("x-1", "A")])]
    tight = {"where": {"rack": "r1"}, "cap_w": 100}
    assert steps(plan(budgeted(fleet(x=[{}]), tight), nodes)) == []
    assert steps(plan(budgeted(fleet(x=[{"id": "B"}]), tight), nodes)) == ["detach x-1 A", "attach x-1 B"]
    grown = plan(budgeted(fleet(x=[{"count": 2}]), tight), nodes)
    assert (grown["steps"], list(grown["unplaced"])) == ([], ["x-1"])


def test_a_removal_whose_power_is_needed_goes_first():
    nodes = [racked("a", "r1", running=[holding("old-1", "A")]), racked("b", "r1")]
    spec = budgeted(fleet(prune=True, new={"node": "b", "devices": [{}]}), {"where": {"rack": "r1"}, "cap_w": 1000})
    assert plan(spec, nodes)["waves"] == [["old-1"], ["new-1"]]


def test_a_hold_keeps_new_servers_out_and_leaves_the_old():
    nodes = [racked("a", "r1", cards=2, running=[holding("x-1", "A")])]
    spec = {
        **fleet(x={"replicas": 2, "devices": [{}]}),
        "facility": {"holds": [{"where": {"rack": "r1"}, "reason": "PDU"}]},
    }
    result = plan(spec, nodes)
    assert result["steps"] == []
    assert result["unplaced"] == {"x-2": "0 of 1 nodes fit: 1 is on hold (PDU). Nearest: a is on hold (PDU)."}


def drained(spec, **where):
    return {**spec, "facility": {"holds": [{"where": where, "drain": True}]}}


def test_a_drain_moves_one_replica_a_wave_and_then_is_done():
    nodes = [racked(name, "r1", running=[holding(f"x-{at}", "A")]) for at, name in enumerate("abc", 1)]
    nodes += [racked(name, "r2") for name in "def"]
    spec = drained(fleet(x={"replicas": 3, "devices": [{}]}), rack="r1")
    result = plan(spec, nodes)
    assert steps(result) == ["move x-1", "move x-2", "move x-3"]
    assert result["waves"] == [["x-1"], ["x-2"], ["x-3"]]
    assert plan(spec, applied(result, nodes))["steps"] == []
    assert plan({**spec, "max_unavailable": "70%"}, nodes)["waves"] == [["x-1", "x-2"], ["x-3"]]


def test_a_drain_with_nowhere_to_go_or_a_protected_server_leaves_it_running():
    spec = drained(fleet(x=[{}]), node="a")
    for other, protect in ((node(name="b"), False), (racked("b", "r1"), True)):
        result = plan(spec, [racked("a", "r1", running=[holding("x-1", "A", protect=protect)]), other])
        assert (result["steps"], list(result["unplaced"])) == ([], ["x-1"])


def test_a_drained_node_that_is_down_no_longer_blocks_its_replicas():
    nodes = [{"name": "a", "reachable": False}, racked("b", "r1")]
    assert plan(fleet(x=[{}]), nodes)["unplaced"]
    assert nodes_of(plan(drained(fleet(x=[{}]), node="a"), nodes)) == {"x-1": "b"}


def test_what_a_move_frees_is_used_in_a_later_wave():
    nodes = [node("L4", name="a", running=[holding("x-1", "A")]), node("A100", name="b")]
    result = plan(fleet(x=["A100"], a=["L4"]), nodes)
    assert (nodes_of(result), result["waves"]) == ({"a-1": "a", "x-1": "b"}, [["x-1"], ["a-1"]])


def test_replicas_are_even_over_racks_and_within_them_over_nodes():
    nodes = [racked(name, "r1" if name < "d" else "r2", cards=4) for name in "abcd"]
    placed = sorted(nodes_of(plan(fleet(x={"replicas": 6, "spread": "rack", "devices": [{}]}), nodes)).values())
    assert placed == list("abcddd")


def test_a_budget_on_no_level_is_refused_by_name():
    with pytest.raises(AnsibleFilterError, match=r'budgets\[0\].where.rak: is no level. Did you mean "rack"'):
        plan(budgeted(fleet(), {"where": {"rak": "r1"}}), [])


def test_the_replicas_that_a_scale_down_leaves_are_still_spread():
    nodes = [racked("a", "r1", cards=2), racked("b", "r2", cards=2)]
    placed = nodes_of(plan(fleet(x={"replicas": 4, "spread": "rack", "devices": [{}]}), nodes))
    assert placed["x-1"] != placed["x-2"]
