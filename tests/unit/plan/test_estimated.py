"""A server whose size is left to the estimate, when the estimate changes under it, as it may with a release."""

from dataclasses import replace

import pytest

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan
from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.decision import decide, read_orders
from ansible_collections.gpufleet.llm.plugins.module_utils._model.facts import Node
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain, read
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.planner import make_plan
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout.batches import batches_of

from .fleets import cards, fleet, node, nodes_of, steps
from .paper_nodes import PaperNodes
from .test_cards import BIG, with_model

SLICE, AUTO = [{"sharing": "shared"}], [{"count": "auto"}]
FOUR = node("L4", "L4", "L4", "L4")


def deployed(spec, gib, on=FOUR):
    paper = PaperNodes([read(Node, with_model(on, gib))])
    for batch in batches_of(make_plan(read_fleet(spec), paper.facts(), None)):
        paper.carry_out(batch)
    (found,) = paper.facts()
    assert found.instances
    return found


def estimated_at(found, gib):
    return with_model(plain(found), gib)


@pytest.mark.parametrize(
    ("devices", "before", "after"),
    [
        (SLICE, 10, 14),
        (SLICE, 10, 5),
        (SLICE, 10, 500),
        ([{"sharing": "shared", "memory": "2GiB"}, *SLICE], 10, 14),
        (AUTO, 10, 35),
        (AUTO, 35, 10),
        (AUTO, 10, 500),
        ([{"count": "auto", "sharing": "shared"}], 35, 50),
    ],
)
def test_an_unchanged_spec_restarts_nothing_and_too_small_a_size_is_told(devices, before, after):
    spec = fleet(BIG, x=devices)
    facts = estimated_at(deployed(spec, before), after)
    result = plan(spec, [facts])
    assert (steps(result), result["unplaced"]) == ([], {})
    assert [it.startswith("instances.x: It keeps") for it in result["warnings"]] == [True] * (after > before)
    orders = read_orders({"owner": "prod", "instances": [{"name": "x-1", **BIG, "devices": devices}]})
    decision = decide(orders, orders.instances, read(Node, facts))
    assert (decision.intents["x-1"].steps, len(decision.notes)) == ((), after > before)


def test_that_holds_where_a_pool_has_raised_the_request():
    pools = {"p": {"resources": {"gpus": {"min": 2, "constraints": {"cpus": {"min": 2}}}}}}
    spec = {**fleet(BIG, x={"devices": SLICE, "pool": "p"}), "pools": pools}
    result = plan(spec, [estimated_at(deployed(spec, 10), 14)])
    assert (steps(result), len(cards(result)["x-1"]), len(result["warnings"])) == ([], 2, 1)


DAMAGE = [{"status": "dead"}, {"drift": ("the source of big has changed",)}]


def with_server(found, **change):
    return replace(found, instances=(replace(found.instances[0], **change),))


@pytest.mark.parametrize("change", DAMAGE)
def test_a_server_that_restarts_leaves_a_card_that_its_model_has_outgrown(change):
    spec = fleet(BIG, x=AUTO)
    found = deployed(spec, 10, node("L4", "L4", "A100"))
    assert cards(plan(spec, [estimated_at(found, 35)])) == {"x-1": "A"}
    assert cards(plan(spec, [estimated_at(with_server(found, **change), 35)])) == {"x-1": "C"}


def test_a_server_whose_estimate_has_grown_past_its_pools_limit_runs_on():
    spec = {**fleet(BIG, x={"devices": AUTO, "pool": "p"}), "pools": {"p": {"resources": {"gpus": {"max": 1}}}}}
    result = plan(spec, [estimated_at(deployed(spec, 10), 35)])
    assert steps(result) == []
    assert "at most 1" in result["unplaced"]["x-1"]


def size(result, name="x-1"):
    return result["placed"][name]["devices"][0]["memory_mib"]


def test_whatever_starts_anew_gets_the_estimate():
    spec = fleet(BIG, x=SLICE)
    found = deployed(spec, 10)
    fresh, facts = size(plan(spec, [with_model(FOUR, 14)])), estimated_at(found, 14)
    more = plan(fleet(BIG, x={"devices": SLICE, "replicas": 2}), [facts])
    assert size(more) < size(more, "x-2") == fresh
    assert size(plan(fleet({**BIG, "env": {"A": "b"}}, x=SLICE), [facts])) == fresh
    assert size(plan(fleet(BIG, x={"devices": SLICE, "port": 9000}), [facts])) == fresh
    for change in DAMAGE:
        assert size(plan(spec, [estimated_at(with_server(found, **change), 14)])) == fresh
    later = replace(with_server(found, status="dead", verified_at=2), name="gpu2")
    twice = plan(spec, [estimated_at(it, 14) for it in (with_server(found, verified_at=1), later)])
    assert (nodes_of(twice), size(twice)) == ({"x-1": "gpu2"}, fresh)
    drained = {**spec, "facility": {"holds": [{"where": {"node": "gpu1"}, "drain": True}]}}
    moved = plan(drained, [facts, with_model(node("L4", name="gpu2"), 14)])
    assert (nodes_of(moved), size(moved)) == ({"x-1": "gpu2"}, fresh)


def test_a_plan_tells_once_what_the_estimate_does_not_understand():
    facts = with_model(FOUR, 10)
    facts["models"]["big"]["doubts"] = ["compress_ratios"]
    assert plan(fleet(BIG, x={"devices": AUTO, "replicas": 2}), [facts])["warnings"] == [
        "instances.x: big: The memory estimate does not understand compress_ratios, so it may be wrong."
    ]
    assert plan(fleet(BIG, x=[{}]), [facts])["warnings"] == []
