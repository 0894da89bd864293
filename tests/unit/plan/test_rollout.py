"""The order of changes, and the orders that nodes and gateways get."""

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan
from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.decision import decide
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.planner import make_plan
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.questions import questions
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet, read_nodes
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout.batches import batches_of

from .fleets import cards, fleet, holding, node, nodes_of, slice_of, steps

GATEWAY = {"gateways": [{"owner": "prod"}]}


def planned(spec, nodes):
    return make_plan(read_fleet(spec), read_nodes(nodes))


def serving(name, *held, port=11500, **more):
    return holding(name, *held, address="127.0.0.1", port=port, models=["m"], **more)


def test_a_hung_replica_changes_before_the_one_that_answers():
    nodes = [node(running=[holding("x-1"), holding("x-2", drift=["it does not answer"])])]
    assert plan(fleet({"cpus": 1}, x={"replicas": 2}), nodes)["waves"] == [["x-2"], ["x-1"]]


def test_a_renamed_instance_hands_over_one_replica_at_a_time():
    nodes = [node("L4", "L4", running=[holding("old-1", "A"), holding("old-2", "B")])]
    waves = plan(fleet(prune=True, new={"replicas": 2, "devices": [{}]}), nodes)["waves"]
    assert waves == [["new-1", "old-1"], ["new-2", "old-2"]]


def test_a_surplus_replica_stays_while_a_wanted_one_is_missing():
    result = plan(fleet(x={}), [{"name": "a", "reachable": False}, node(running=[holding("x-2")])])
    assert (result["steps"], list(result["refused"])) == ([], ["x-2"])


def on_the_node(spec, facts):
    result = planned(spec, [facts])
    (orders,) = batches_of(result, at_once=True)[0].values()
    decision = decide(orders, orders.instances, result.nodes["gpu1"])
    assert not decision.refused
    assert {name: it.allocation for name, it in decision.intents.items()} == result.allocations


def test_a_node_keeps_to_the_planned_cards_and_ports():
    running = [holding("a-1", "A", port=11500)]
    needy = {"devices": ["4090"], "priority": 1}
    on_the_node(fleet(a=[slice_of("10GiB")], d=needy), node("RTX 4090", "L4", running=running))
    on_the_node(fleet(a={"port": 12000}, b={"port": "12000-12001", "devices": [{}]}), node("L4"))


def test_a_server_that_has_to_move_comes_before_a_new_one():
    nodes = [node("L4", name="a", running=[holding("z-1", "A")]), node("L4", name="b")]
    spec = {**fleet(z=[{}], new=[{}]), "facility": {"holds": [{"where": {"node": "a"}, "drain": True}]}}
    assert nodes_of(plan(spec, nodes)) == {"z-1": "b"}


def test_spread_is_not_lost_to_servers_that_could_go_anywhere():
    nodes = [node(*["L4"] * 4, name=name) for name in "ab"]
    spec = fleet(big={"replicas": 2, "devices": [{"count": 2}]}, x={"replicas": 2, "spread": "node", "devices": [{}]})
    placed = nodes_of(plan(spec, nodes))
    assert (len(placed), {placed["x-1"], placed["x-2"]}) == (4, {"a", "b"})


def test_power_that_an_update_frees_goes_to_the_highest_priority():
    spec = fleet(a={"devices": [{}], "priority": 1}, b={}, c=[{}])
    spec["facility"] = {"budgets": [{"where": {}, "cap_w": 600}]}
    result = plan(spec, [node("L4", "L4", running=[holding("b-1", "B")])])
    assert (result["waves"], list(result["unplaced"])) == ([["b-1"], ["a-1"]], ["c-1"])


def test_a_server_that_changes_its_tier_or_grows_in_its_pool_must_fit_there():
    nodes = [node(running=[holding(f"x-{at}", pool="p", resources={"seats": 1}) for at in (1, 2)])]
    pools = {"pools": {"p": {"resources": {"seats": {"total": 3}}, "free": {"max_instances": 1}}}}
    for change in ({"tier": "free"}, {"resources": {"seats": 2}}):
        result = plan({**fleet(x={"replicas": 2, "pool": "p", **change}), **pools}, nodes)
        assert (steps(result), list(result["unplaced"])) == ([], ["x-2"])


def test_a_slice_that_runs_twice_counts_twice():
    held = {"id": "A", "sharing": "shared", "memory_mib": 10240}
    nodes = [node("L4", running=[holding("y-1", held, owner="other", pending=[held], twice=True)])]
    assert cards(plan(fleet(x=[slice_of("10G")]), nodes)) == {}


def test_a_move_that_the_gateway_could_not_follow_is_refused():
    nodes = [node(name="a", running=[serving("x-1")], **GATEWAY), node(name="b", addresses={"private": "10.0.0.2"})]
    drain = {"facility": {"holds": [{"where": {"node": "a"}, "drain": True}]}}
    assert "the gateway would lose it" in plan({**fleet(x={}), **drain}, nodes)["unplaced"]["x-1"]
    last = batches_of(planned({**fleet(x={"bind": "private"}), **drain}, nodes))[-1]["a"]
    assert [(it.node, it.address) for it in last.routes] == [("b", "10.0.0.2")]


def test_a_server_starts_beside_its_predecessor_only_where_cards_and_power_allow():
    nodes = [node("L4", "L4", running=[serving("x-1", "A")], **GATEWAY)]
    spec = fleet(x=[{"id": "B"}])
    assert planned(spec, nodes).surging == {"x-1"}
    assert not planned({**spec, "facility": {"budgets": [{"where": {}, "cap_w": 700}]}}, nodes).surging
    assert not planned(fleet({"cpus": 1}, x=[{"id": "A"}]), nodes).surging
    assert not planned(fleet(x={"devices": [{"id": "B"}], "port": 11500}), nodes).surging
    assert not planned(spec, [{**nodes[0], "gateways": []}]).surging


def test_nodes_are_asked_about_models_with_no_secret_but_the_hubs():
    spec = fleet({"models": ["m"], "secret_env": {"HF_TOKEN": "t", "OTHER": "o"}}, x=[{"sharing": "shared"}])
    assert plain(questions(read_fleet(spec)), secrets=True) == {
        "estimate": [{"models": [{"name": "m"}], "secret_env": {"HF_TOKEN": "t"}}],
        "skus": [{"models": [{"name": "m"}]}],
    }
