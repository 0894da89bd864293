"""The rollout's state machine, stepped with answers on paper."""

import pickle

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.orders import Answer, Measure, Orders, Read
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import fetch_key
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.rollout import advance, begin
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet, read_nodes

from .fleets import fleet, node
from .test_honesty import GATEWAY, running, stored

OLD = fleet({"models": ["m"]}, x={"port": "11501"})


def stepped(spec, facts, answer=lambda order: Answer()):
    """The rollout at its end, and the orders that it gave."""
    rollout, given = begin(read_fleet(spec), read_nodes(facts)), []
    while rollout.orders:
        given += rollout.orders.values()
        rollout = advance(
            pickle.loads(pickle.dumps(rollout)), {name: answer(it) for name, it in rollout.orders.items()}
        )
    return rollout, given


def test_a_fleet_with_nothing_to_change_gets_no_orders_unless_its_records_need_them():
    assert stepped(OLD, [node(running=[running(OLD, "x-1")])])[1] == []
    for facts in (
        node(running=[running(OLD, "x-1")], untidy=True),
        node(running=[running(fleet({"models": ["m"], "watts": 1}, x={"port": "11501"}), "x-1")]),
    ):
        (orders,) = stepped(OLD, [facts])[1]
        assert [it.name for it in orders.instances] == ["x-1"]


def test_a_change_that_another_run_has_begun_is_waited_for_and_its_outcome_is_planned_from():
    changing, changed = (node(running=[running(OLD, "x-1", status=it)]) for it in ("changing", "running"))
    (waiting,) = stepped(OLD, [changing], lambda order: Answer(facts=read_nodes([changed])[0]))[1]
    assert waiting.wait_for == "prod"


def test_the_gateway_is_routed_again_also_when_the_last_batch_fails():
    route = {"name": "x-1", "node": "gpu1", "address": "127.0.0.1", "port": 11501}
    facts = node(running=[running(OLD, "x-1", models=[])], gateways=[{"owner": "prod", "routes": [route]}])

    def answer(order):
        if isinstance(order, Read):
            return Answer(facts=read_nodes([facts])[0])
        return Answer(errors=("it fails",) * (order.routes is None))

    rollout, given = stepped(fleet(x={"state": "absent"}), [facts], answer)
    closing, removal, _, opening = given
    assert ([it.draining for it in (*closing.routes, *opening.routes)], removal.routes) == ([True, False], None)
    assert rollout.errors == [("gpu1", "it fails")]


def test_a_failure_halts_the_later_waves_and_the_deletions():
    old = fleet({"models": ["m"]}, x={})
    spec = {**fleet({"models": ["m"], "context": 9}, x={"replicas": 2}), "clean": True}
    facts = node(running=[running(old, "x-1"), running(old, "x-2")], stored=[stored("spare")])
    assert [it.deletes for it in stepped(spec, [facts])[1]] == [(), (), ("spare",)]
    rollout, given = stepped(spec, [facts], lambda order: Answer(errors=("it fails",)))
    assert (len(given), [error for _, error in rollout.errors]) == (
        1,
        [
            "it fails",
            "x-2 was not changed: an earlier step failed.",
            "No data was deleted on gpu1: an earlier step failed.",
        ],
    )


def test_a_node_that_gives_no_answer_has_failed():
    assert advance(begin(read_fleet(OLD), read_nodes([node()])), {}).errors == [("gpu1", "gpu1 could not be reached.")]


def test_the_text_has_the_order_the_sizes_the_impact_and_a_total():
    spec = {**fleet({"models": ["big"], "context": 9}, x={"port": "11501"}), "clean": True}
    sku = read_fleet(spec).skus["s"]
    key = fetch_key(sku, sku.models[0])
    facts = node(running=[running(OLD, "x-1")], lacking=[key], stored=[stored("m", "prod/x-1")], **GATEWAY)
    rollout, given = stepped(spec, [facts], lambda order: Answer(sizes={key: 40 << 30}))
    assert [type(it) for it in given] == [Measure, *[Orders] * (len(given) - 1)]
    assert rollout.text == [
        "Wave 1:",
        "  download big to gpu1 (40.0 GiB)",
        "  update x-1 on gpu1: models: [m] → [big]; context: unset → 9",
        "Along the way:",
        "  set the routes of the gateway on gpu1",
        "Last:",
        "  delete model m on gpu1",
        "Impact:",
        "  x: outage (its only replica restarts in place, as it cannot start beside its predecessor)",
        "Total: 0 to create, 1 to change, 0 to move, 0 to remove; 40.0 GiB to download; 1 outage; 1 deletion of data.",
    ]


@pytest.mark.parametrize(
    ("source", "why"),
    [("missing", "does not exist"), ("empty", "has no files"), ("linked", "cannot be read"), ("x" * 300, "too long")],
)
def test_an_instance_whose_copy_has_no_source_stays_as_it_is_and_the_rest_is_applied(tmp_path, source, why):
    for folder in ("empty", "linked"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / ".gitkeep").touch()
    (tmp_path / "linked" / "config.json").touch()
    (tmp_path / "linked" / "model.safetensors").symlink_to("unmounted")
    (tmp_path / "empty" / ".#README").symlink_to("an editor's lock")
    spec = fleet(x={}, y={"sku": "copied"})
    spec["skus"]["copied"] = {"models": [{"name": "m", "from": str(tmp_path / source), "copy": True}]}
    rollout, (orders,) = stepped(spec, [node(running=[running(fleet(y={}), "y-1")])])
    assert [it.name for it in orders.instances] == ["x-1"]
    assert why in rollout.text[rollout.text.index("Not done:") + 1]


@pytest.mark.parametrize("successors", [[], [running(fleet(new={}), "new-1", status="dead")]])
def test_a_renamed_server_stays_while_its_successors_copy_has_no_source(tmp_path, successors):
    spec = fleet({"models": [{"name": "m", "from": str(tmp_path / "typo"), "copy": True}]}, prune=True, new={})
    rollout, given = stepped(spec, [node(running=[running(fleet(old={}), "old-1"), *successors])])
    assert (given, list(rollout.plan.refused)) == ([], ["old-1", "new-1"])
