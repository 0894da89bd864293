"""Where a server that spans nodes goes, and what its plan says."""

import pytest
from ansible.errors import AnsibleFilterError
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import evolve, plain
from ansible_collections.gpufleet.llm.plugins.module_utils._model.staging import Staging
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.groups.formations import laid_over
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.planner import make_plan
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet, read_nodes
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rounds import as_started
from tests.unit.plan.fleets import holding, node

BIG = {"engine": "vllm", "models": ["org/big"], "devices": [{"count": 2}], "nodes": 2}
SMALL = {"devices": [{"count": 2}]}
# 140 GB of weights
SHAPE = {"architecture": "llama", "layers": 80, "width": 8192, "weight_bytes": 140 * 10**9, "heads": 64}


def machine(number, model="A100", cards=2, **more):
    interfaces = [{"name": "eth0", "address": f"10.0.0.{number}", "prefix": 24, "speed_mbps": 1000}]
    return node(*[model] * cards, name=f"n{number}", **{"interfaces": interfaces, **more})


def machines(count, **more):
    return [machine(number, **more) for number in range(1, count + 1)]


def spec(big=None, small=None, sku=None, **more):
    instances = {"big": {"sku": "big", **(big or {})}, **({"small": {"sku": "small", **small}} if small else {})}
    return {"name": "prod", "skus": {"big": {**BIG, **(sku or {})}, "small": SMALL}, "instances": instances, **more}


def members(result, name="big-1"):
    return [it["node"] for it in result["placed"][name]["members"]]


def after(fleet, facts):
    """The facts once the plan is carried out."""
    nodes = read_nodes(facts)
    made = make_plan(read_fleet(fleet), nodes)
    overlay = {where: None for wave in made.waves for where in (*wave.changes, *wave.departures)}
    for name, it in made.placed:
        server = made.requests[name].server
        started = as_started("prod", server, it, made.nodes[it.node], None)
        staging = it.member and Staging(name, it.member.nodes[0], 1)
        overlay[it.node, name] = evolve(started, spec=plain(server), made_by=staging, pool=server.pool or "")
    return plain(laid_over("prod", nodes, overlay))


def test_a_group_is_placed_whole_or_not_at_all():
    result = plan(spec({"replicas": 2}, {"replicas": 1}), machines(3))
    assert members(result) == ["n1", "n2"]
    assert result["placed"]["small-1"]["node"] == "n3", "half a group takes nothing"
    assert result["unplaced"]["big-2"].startswith("it needs 2 nodes at once, and 0 of 3 fit: 3 have too few free cards")


def test_its_cards_are_of_one_model_also_where_a_node_has_several():
    mixed = {**node("L4", "L4", "A100", "A100", name="n2"), "interfaces": machine(2)["interfaces"]}
    result = plan(spec(), [machine(1), mixed, machine(3, "RTX 4090")])
    assert [[card["id"] for card in it["devices"]] for it in result["placed"]["big-1"]["members"]] == [
        ["A", "B"],
        ["C", "D"],
    ]
    assert "cards of one model" in plan(spec(), [machine(1), machine(2, "L4")])["unplaced"]["big-1"]


@pytest.mark.parametrize(
    ("size", "expected"), [(2, ["n4", "n5"]), (3, ["n3", "n4", "n5"]), (4, ["n2", "n3", "n4", "n5"])]
)
def test_it_takes_the_smallest_domain_that_holds_it(size, expected):
    places = [("x", "a", "1"), ("y", "b", "2"), ("y", "c", "3"), ("y", "c", "4"), ("y", "c", "4")]
    facts = [machine(at, labels=dict(zip(("site", "row", "rack"), it))) for at, it in enumerate(places, 1)]
    assert members(plan(spec(sku={"nodes": size}), facts)) == expected


def test_node_pins_the_leader_and_spread_parts_the_replicas():
    assert members(plan(spec({"node": "n3"}), machines(3))) == ["n3", "n1"]
    assert members(plan(spec({"bind": "10.0.0.2"}), machines(3))) == ["n2", "n1"]
    facts = [machine(at, labels={"rack": "a" if at < 5 else "b"}) for at in range(1, 10)]
    result = plan(spec({"replicas": 2, "spread": "rack"}), facts)
    assert [members(result, it) for it in ("big-1", "big-2")] == [["n1", "n2"], ["n5", "n6"]]


def linked(number):
    own = [
        {"name": "bmc", "address": "169.254.3.1", "prefix": 24, "speed_mbps": 10**6},
        {"name": "eth0", "address": f"10.0.0.{number}", "prefix": 24, "speed_mbps": 400_000},
        {"name": f"ib{number}", "address": f"10.9.0.{number}", "prefix": 16, "speed_mbps": 200_000, "rdma": True},
    ]
    return machine(number, interfaces=own, rdma=["/dev/infiniband/uverbs0"])


@pytest.mark.parametrize(
    ("interconnect", "own"),
    [(None, ("ib2", "10.9.0.2")), ("eth0", ("eth0", "10.0.0.2")), ("10.0.0.0/16", ("eth0", "10.0.0.2"))],
)
def test_the_members_talk_over_the_best_network_that_they_share(interconnect, own):
    made = make_plan(read_fleet(spec(sku={"interconnect": interconnect})), read_nodes([linked(1), linked(2)]))
    member = made.followers["n2", "big-1"].member
    assert ((member.interface, member.address), member.rdma) == (own, ("/dev/infiniband/uverbs0",))


def test_nodes_that_share_no_network_use_their_way_out_and_one_machine_is_never_two_members():
    apart = [machine(at, interfaces=[{"name": "eth0", "address": f"10.{at}.0.1", "prefix": 24}]) for at in (1, 2)]
    assert make_plan(read_fleet(spec()), read_nodes(apart)).allocations["big-1"].member.addresses == (
        "10.1.0.1",
        "10.2.0.1",
    )
    assert "separate machines" in plan(spec(), machines(2, network_id="same"))["unplaced"]["big-1"]
    assert "have no interface ib0" in plan(spec(sku={"interconnect": "ib0"}), machines(2))["unplaced"]["big-1"]


def test_a_node_with_no_firewall_is_no_member():
    facts = [
        machine(1),
        machine(2, runtimes={"no_firewall": "firewall rules need root. Use become.", "setting": "process"}),
    ]
    assert "only the members may reach" in plan(spec(), facts)["unplaced"]["big-1"]


@pytest.mark.parametrize(("model", "count", "nodes"), [("A100", 4, 1), ("A100", 1, 2), ("L4", 2, 4)])
def test_auto_takes_the_fewest_nodes_that_hold_the_model_and_keeps_them(model, count, nodes):
    fleet = spec(sku={"nodes": "auto", "devices": [{"count": count}], "context": 1024})
    facts = machines(6, model=model, cards=count, models={"org/big": SHAPE})
    assert len(plan(fleet, facts)["placed"]["big-1"].get("members", [1])) == nodes
    heavier = {"org/big": {**SHAPE, "weight_bytes": 400 * 10**9}}
    assert plan(fleet, [{**it, "models": heavier} for it in after(fleet, facts)])["steps"] == []


def test_auto_holds_to_the_estimate_wherever_a_group_is_placed_anew():
    def auto(count, **more):
        return spec(sku={"nodes": "auto", "devices": [{"count": count}], "context": 1024}, **more)

    known = {"models": {"org/big": SHAPE}}
    running = after(auto(1), [*machines(2, cards=1, **known), *(machine(at, "L4", 1, **known) for at in (3, 4))])
    assert list(plan(auto(1, facility={"holds": [{"where": {"node": "n2"}, "drain": True}]}), running)["unplaced"]) == [
        "big-1"
    ]
    assert members(plan(auto(1), after(auto(4), machines(2, cards=4, **known)))) == ["n1", "n2"]
    assert "members" not in plan(auto(4), after(auto(1), machines(2, cards=4, **known)))["placed"]["big-1"]


def test_a_group_leaves_others_the_nodes_that_only_they_can_use():
    assert plan(spec(small={"node": "n1"}), machines(3))["unplaced"] == {}
    assert (
        plan(spec(small={"selector": {"disk": "ssd"}}), [machine(1, labels={"disk": "ssd"}), *machines(3)[1:]])[
            "unplaced"
        ]
        == {}
    )
    for strict in ({"node": "n1"}, {"devices": [{"model": "A100", "count": 2}]}):
        fleet = {**spec(), "instances": {"any": "big", "strict": {"sku": "big", **strict}}}
        assert plan(fleet, [*machines(2), machine(3, "L4"), machine(4, "L4")])["unplaced"] == {}


def test_a_group_that_becomes_one_server_goes_to_its_node():
    result = plan(spec({"node": "n3"}, sku={"nodes": 1}), after(spec(), machines(3)))
    assert result["placed"]["big-1"]["node"] == "n3"


def test_the_members_meet_at_no_port_that_a_server_may_have():
    made = make_plan(read_fleet(spec({"port": "29500-29989"})), read_nodes(machines(2)))
    assert made.allocations["big-1"].member.port == 29990
    wide = make_plan(
        read_fleet(
            spec(
                {"port": "29500-29999", "node": "n1"},
                {"port": "29500-29999", "replicas": 499, "devices": "none", "node": "n1"},
            )
        ),
        read_nodes(machines(2)),
    )
    ports = [it.port for it in wide.allocations.values()]
    assert len(ports) == 499
    assert wide.allocations["big-1"].member.port not in ports


def test_auto_says_how_much_is_lacking():
    facts = machines(2, model="L4", models={"org/big": SHAPE})
    assert "the models need" in plan(spec(sku={"nodes": "auto"}), facts)["unplaced"]["big-1"]
    with pytest.raises(AnsibleFilterError, match=r"skus\.big\.nodes: cannot be estimated"):
        plan(spec(sku={"nodes": "auto"}), machines(2))


def test_every_member_counts_against_budgets_and_pools_and_is_paid_for():
    def pooled(total, **big):
        return spec({"pool": "p", **big}, pools={"p": {"resources": {"gpus": {"total": total, "price": 1}}}})

    assert "it needs 4 more" in plan(pooled(3), machines(2))["unplaced"]["big-1"]
    assert plan(pooled(4), machines(2))["cost"]["per_hour"] == 240
    running = after(pooled(7), machines(4))
    assert "has 4 of its total of 7" in plan(pooled(7, replicas=2), running)["unplaced"]["big-2"]
    crowded = {**pooled(5), "instances": {**pooled(5)["instances"], "small": {"sku": "small", "pool": "p"}}}
    assert list(plan(crowded, running)["unplaced"]) == ["small-1"]
    unread = [it if it["name"] != "n2" else {"name": "n2", "reachable": False} for it in running]
    crowded["instances"]["small"]["node"] = "n3"
    assert "has 4 of its total of 5" in plan(crowded, unread)["unplaced"]["small-1"]

    def capped(watts, **sku):
        return spec(sku=sku, facility={"margin": 0, "budgets": [{"where": {}, "cap_w": watts}]})

    assert plan(capped(1700), machines(2))["power"][0]["used_w"] == 1700
    assert "1 W over its limit" in plan(capped(1699), machines(2))["unplaced"]["big-1"]
    assert plan(capped(1000, context=512), after(capped(1700), machines(2)))["unplaced"] == {}, "it draws no more"


def test_a_higher_priority_goes_first_whichever_spans_nodes():
    assert list(plan(spec(small={"priority": 1}), machines(2))["unplaced"]) == ["big-1"]
    assert list(plan(spec(small={"priority": 0}), machines(2))["unplaced"]) == ["small-1"]


def test_a_group_takes_the_room_of_what_leaves_and_gives_its_own():
    old = [machine(at, running=[holding(f"old-{at}", "A", "B")]) for at in (1, 2, 3)]
    assert plan(spec(prune=True), old)["waves"] == [["big-1", "old-1", "old-2"], ["old-3"]]
    running = after(spec({"replicas": 2}), machines(4))
    result = plan(spec({"replicas": 0}, {"node": "n3"}), running)
    assert result["waves"] == [["big-2"], ["small-1"], ["big-1"]]


def test_replicas_change_in_turn_and_a_drain_moves_one_member():
    running = after(spec({"replicas": 2}), machines(5))
    changed = plan(spec({"replicas": 2}, sku={"context": 512}), running)
    assert (changed["waves"], changed["impact"]["big"]["effect"]) == ([["big-1"], ["big-2"]], "reduced")
    drained = plan(spec({"replicas": 2}, facility={"holds": [{"where": {"node": "n2"}, "drain": True}]}), running)
    assert (members(drained), members(drained, "big-2")) == (["n1", "n5"], ["n3", "n4"])
    assert (
        plan(spec({"replicas": 2}, sku={"context": 512}, downtime="refuse", max_unavailable=2), running)["steps"] == []
    )


def test_a_member_that_cannot_be_read_holds_the_group_until_its_node_is_drained():
    facts = [it if it["name"] != "n2" else {"name": "n2", "reachable": False} for it in after(spec(), machines(3))]
    assert "a member on n2, which could not be read" in plan(spec(), facts)["unplaced"]["big-1"]
    assert "a member on n2" in plan(spec({"state": "absent"}), facts)["refused"]["big-1"]
    assert members(plan(spec(facility={"holds": [{"where": {"node": "n2"}, "drain": True}]}), facts)) == ["n1", "n3"]


def test_a_protected_group_is_neither_moved_nor_removed():
    running = after(spec({"protect": True}), machines(3))
    drain = {"holds": [{"where": {"node": "n2"}, "drain": True}]}
    assert "big-1 is protected" in plan(spec({"protect": True}, facility=drain), running)["unplaced"]["big-1"]
    result = plan(spec({"state": "absent"}), running)
    assert (result["steps"], list(result["refused"])) == ([], ["big-1"])


@pytest.mark.parametrize(
    ("sku", "said"),
    [
        ({"engine": "ollama"}, "nodes: is no key of ollama. Drop it, or use the engine sglang or vllm."),
        ({"devices": [{"sharing": "shared", "memory": "1GiB"}]}, "takes whole cards"),
        ({"devices": [{"count": "auto"}]}, "takes whole cards"),
        ({"devices": None, "nodes": "auto"}, "there are no devices"),
        ({"nodes": 65}, "from 1 to 64"),
        ({"nodes": 1, "interconnect": "eth0"}, "Add nodes"),
        ({"args": ["--node-rank", "1"]}, "nodes sets it"),
    ],
)
def test_what_a_group_cannot_be_is_refused(sku, said):
    with pytest.raises(AnsibleFilterError) as refused:
        plan(spec(sku=sku), [])
    assert said in str(refused.value)


FLEETS = st.builds(
    lambda size, count, replicas, small: spec(
        {"replicas": replicas}, {"replicas": small}, {"nodes": size, "devices": [{"count": count}]}
    ),
    *(st.integers(1, 3), st.integers(1, 2), st.integers(0, 3), st.integers(0, 2)),
)


@given(
    st.lists(st.tuples(st.sampled_from(["A100", "A100", "L4"]), st.integers(1, 4)), min_size=1, max_size=6),
    FLEETS,
    FLEETS,
)
@settings(max_examples=80)
def test_no_card_is_given_twice_and_a_second_plan_changes_nothing_that_the_first_has_placed(kinds, earlier, fleet):
    facts = after(earlier, [machine(at, *it) for at, it in enumerate(kinds, 1)])
    first, then = plan(fleet, facts), after(fleet, facts)
    for it in then:
        held = [card["id"] for server in it.get("instances", ()) for card in server["devices"]]
        assert len(held) == len(set(held))
    assert not {it["instance"] for it in plan(fleet, then)["steps"]} & first["placed"].keys()
