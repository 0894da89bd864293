"""A node takes a planned allocation exactly or refuses it, and ports are matched as a whole."""

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.decision import decide, read_orders
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.planner import make_plan
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet, read_nodes
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout.batches import batches_of

from .fleets import fleet, holding, node, slice_of
from .paper_nodes import PaperNodes


def decided(facts, instances, allocations=None, **more):
    """`allocations` has each server's cards and port."""
    given = {
        name: {"node": "gpu1", "port": port, "devices": [{"id": it} for it in cards]}
        for name, (cards, port) in (allocations or {}).items()
    }
    orders = read_orders({"owner": "prod", "instances": instances, "allocations": given, **more})
    return decide(orders, orders.instances, read_nodes([facts])[0])


def held(decision):
    return {name: "".join(it.id for it in intent.allocation.devices) for name, intent in decision.intents.items()}


def carried_out(spec, facts):
    nodes = PaperNodes(read_nodes(facts))
    plan = make_plan(read_fleet(spec), nodes.facts())
    for batch in batches_of(plan):
        nodes.carry_out(batch)
    return plan


def test_a_node_gives_each_request_the_card_that_the_plan_gave_it():
    plan = carried_out(fleet(a=[{}, slice_of("10G")], c=[slice_of("60%")]), [node("RTX 4090", "A100")])
    assert list(plan.allocations) == ["a-1", "c-1"]


X, Y = ({"name": name, "devices": [{}]} for name in "xy")


@pytest.mark.parametrize(
    ("facts", "server", "said"),
    [
        (node("L4", "L4", running=[holding("z", "A", owner="lab")]), X, "A is held by lab/z"),
        (node("L4", listening=[9000]), X, "port 9000 on gpu1 is used by another program"),
        (node(), X, "A is gone"),
        (node("L4", "A100"), {**X, "devices": ["A100"]}, "not what devices asks for"),
        (node("L4", "L4"), {**X, "devices": [{"count": 2}]}, "not what devices asks for"),
        (node("L4"), {**X, "port": 8000}, "no port in 8000"),
        (node("L4"), {**X, "cpus": 2}, "cores and memory"),
    ],
)
def test_a_node_refuses_an_allocation_rather_than_choose_another(facts, server, said):
    decision = decided(facts, [server], {"x": ("A", 9000)})
    assert not decision.intents
    assert said in decision.refused["x"]
    assert "Run again" in decision.refused["x"]


def test_allocations_are_checked_together_so_servers_can_swap():
    facts = node("L4", "L4", running=[holding("x", "A", port=1), holding("y", "B", port=2)])
    decision = decided(facts, [X, Y], {"x": ("B", 2), "y": ("A", 1)})
    assert (held(decision), [it.members for it in decision.groups]) == ({"x": "B", "y": "A"}, [("x", "y")])


def test_a_refused_server_keeps_what_another_was_to_take():
    facts = node("L4", "L4", running=[holding("x", "A", port=1), holding("y", "B", port=2)])
    assert list(decided(facts, [X, Y], {"x": ("B", 1), "y": ("C", 2)}).refused) == ["x", "y"]


def test_what_runs_unchanged_is_accepted_on_a_crowded_card():
    facts = node("L4", running=[holding("x", "A", port=1), holding("z", "A", owner="lab")])
    assert held(decided(facts, [X], {"x": ("A", 1)})) == {"x": "A"}


def test_a_surging_server_needs_room_beside_its_predecessor():
    facts = node("L4", "L4", running=[holding("x", "A", port=1)])
    assert "A is held by x" in decided(facts, [X], {"x": ("A", 2)}, surge=["x"]).refused["x"]
    assert decided(facts, [X], {"x": ("B", 2)}, surge=["x"]).intents["x"].surges


def test_a_server_without_an_allocation_gets_the_nodes_choice_of_what_is_left():
    assert held(decided(node("L4", "L4"), [X, Y], {"y": ("A", 1)})) == {"x": "B", "y": "A"}


def test_planned_cards_are_taken_if_free_and_a_planned_port_is_binding():
    planned = {"planned_cards": {"x": ["B"]}, "planned_ports": {"x": 11600}}
    decision = decided(node("L4", "L4"), [X], **planned)
    assert (held(decision), decision.intents["x"].allocation.port) == ({"x": "B"}, 11600)
    assert held(decided(node("L4", "L4", running=[holding("z", "B")]), [X], **planned)) == {"x": "A"}
    assert "port 11600" in decided(node("L4", listening=[11600]), [X], **planned).refused["x"]


@pytest.mark.parametrize("name", "acdefg")
@pytest.mark.parametrize("priority", [-1, 0, 1])
def test_no_server_takes_a_port_that_only_others_could_use(name, priority):
    spec = fleet(b={"replicas": 2, "port": "8001-8002"}, **{name: {"port": "8000-8001", "priority": priority}})
    plan = carried_out(spec, [node()])
    assert (plan.unplaced, plan.allocations[f"{name}-1"].port) == ({}, 8000)
    servers = [{"name": name, "port": "8000-8001"}, *({"name": f"b-{at}", "port": "8001-8002"} for at in (1, 2))]
    assert decided(node(), servers).intents[name].allocation.port == 8000


def test_hosts_that_share_a_loopback_never_get_the_same_port():
    nodes = [node("L4", name=name, network_id="one") for name in "abc"]
    plan = carried_out(fleet(x={"replicas": 3, "devices": [{}], "port": "8000-8001"}), nodes)
    assert (sorted(it.port for it in plan.allocations.values()), list(plan.unplaced)) == ([8000, 8001], ["x-3"])


def test_only_one_replica_takes_over():
    old = {"name": "old", "foreign": True, "port": 11434}
    plan = carried_out(fleet(a={"replicas": 2, "replaces": "old"}), [node(running=[old, holding("a-1", port=11500)])])
    assert [it.takes_over for it in plan.allocations.values()].count("old") == 1


def test_a_stopped_server_that_replaces_no_more_gives_up_what_it_was_to_take_over():
    old = {"name": "old", "foreign": True, "port": 11434, "devices": [{"id": "A"}]}
    stopped = holding("a-1", "A", port=11434, status="stopped", spec={"replaces": "old"})
    allocation = carried_out(fleet(a=[{}]), [node("L4", "L4", running=[old, stopped])]).allocations["a-1"]
    assert allocation.devices[0].id == "B"
    assert allocation.port != 11434


def waves_of(plan):
    assert not plan.unplaced
    return [wave.names for wave in plan.waves]


def test_the_card_and_port_that_a_surge_leaves_are_used_in_the_same_plan():
    running = [holding("a-1", "A", port=8000, address="127.0.0.1", spec_hash="old")]
    facts = node("A100", "L4", running=running, gateways=[{"owner": "prod"}])
    plan = carried_out(fleet(a=[{}], b={"devices": ["A100"], "port": 8000}), [facts])
    assert (waves_of(plan), plan.surging) == ([["a-1"], ["b-1"]], {"a-1"})


HUNG = {"drift": ["it does not answer"], "hung_ports": [8000]}


@pytest.mark.parametrize(
    ("first", "a", "b", "downtime", "surging"),
    [
        ({}, {}, {}, "allow", {"b-1", "a-2"}),
        (HUNG, {}, {}, "allow", {"b-1", "a-2"}),
        ({}, {"max_unavailable": 2}, {}, "allow", {"b-1"}),
        ({}, {"max_unavailable": 2, "downtime": "refuse"}, {}, "allow", {"a-1"}),
        (HUNG, {"max_unavailable": 2, "downtime": "refuse"}, {}, "allow", {"a-2"}),
        ({}, {"max_unavailable": 2, "downtime": "allow"}, {}, "refuse", {"b-1"}),
    ],
)
def test_the_room_for_a_successor_goes_to_an_instance_that_would_be_down(first, a, b, downtime, surging):
    running = [
        holding(name, port=8000 + at, address="127.0.0.1", spec_hash="old", memory_mib=8192, **({} if at else first))
        for at, name in enumerate(["a-1", "a-2", "b-1"])
    ]
    facts = node(running=running, gateways=[{"owner": "prod"}], memory_mib=36 * 1024)
    plan = carried_out({**fleet({"memory": "8GiB"}, a={"replicas": 2, **a}, b=b), "downtime": downtime}, [facts])
    assert (plan.surging, plan.refused) == (surging, {})


@pytest.mark.parametrize(
    ("gpu1", "gpu2", "a", "surging"),
    [
        ((28, "a-1", "b-1"), (20, "a-2"), {"replicas": 2}, {"a-2", "b-1"}),
        ((28, "a-2", "b-1"), (12, "a-1"), {"replicas": 2}, {"a-2"}),
        ((44, "a-1", "a-2", "a-3", "b-1"), (4,), {"replicas": 2}, {"b-1"}),
        ((36, "a-1", "a-2", "b-1"), (4,), {"replicas": 1}, {"b-1"}),
    ],
)
def test_an_instance_claims_room_only_until_one_of_its_replicas_is_sure_to_serve(gpu1, gpu2, a, surging):
    def holder(host, gib, *names, **more):
        running = [
            holding(name, port=8000 + at, address=f"10.0.0.{host[-1]}", spec_hash="old", memory_mib=8192)
            for at, name in enumerate(names)
        ]
        return node(name=host, address=f"10.0.0.{host[-1]}", running=running, memory_mib=gib * 1024, **more)

    facts = [holder("gpu1", *gpu1, gateways=[{"owner": "prod"}]), holder("gpu2", *gpu2)]
    a = {**a, "max_unavailable": 2, "downtime": "refuse", "bind": "0.0.0.0"}
    plan = carried_out(fleet({"memory": "8GiB"}, a=a, b={"node": "gpu1", "bind": "0.0.0.0"}), facts)
    assert (plan.surging, plan.refused) == (surging, {})


def test_a_port_that_another_host_on_the_loopback_frees_is_used_in_a_later_wave():
    nodes = [node(name="a", running=[holding("x-2", port=8000)], network_id="one"), node(name="b", network_id="one")]
    plan = carried_out(fleet(x={"replicas": 0}, y={"node": "b", "port": 8000}), nodes)
    assert waves_of(plan) == [["x-2"], ["y-1"]]


def test_what_a_takeover_frees_is_used_in_the_same_plan():
    old = {"name": "old", "foreign": True, "devices": [{"id": "A"}]}
    plan = carried_out(fleet(a={"devices": [{}], "priority": 1}, z={"replaces": "old"}), [node("L4", running=[old])])
    assert list(plan.allocations) == ["a-1", "z-1"]
