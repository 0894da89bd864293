import itertools
from collections import Counter

import yaml
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan
from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.matching import cheapest_assignment
from tests.lab.paths import REPOSITORY

from .fleets import MEMORY, applied, cards, fleet, holding, node, slice_of, steps


def test_a_loose_request_leaves_the_only_a100_to_a_strict_one():
    assert cards(plan(fleet(x=[{}, {"model": "A100"}]), [node("A100", "L4")])) == {"x-1": "AB"}
    both = plan(fleet(any=[{}], strict=["L4"]), [node("L4", "A100")])
    assert cards(both) == {"any-1": "B", "strict-1": "A"}


def test_only_the_difference_is_detached_and_attached():
    nodes = [node("L4", "L4", "A100", running=[holding("x-1", "A", "B")])]
    assert steps(plan(fleet(x=[{"id": "A"}, "A100"]), nodes)) == ["detach x-1 B", "attach x-1 C"]
    assert steps(plan(fleet(x=[{"count": 2}]), nodes)) == []
    assert steps(plan(fleet(x="none"), nodes)) == ["detach x-1 A", "detach x-1 B"]


def test_a_changed_slice_size_is_a_difference_and_equal_slices_stay_on_their_cards():
    held = [{"id": "A", "sharing": "shared", "memory_mib": 8192}, {"id": "B", "sharing": "shared", "memory_mib": 4096}]
    nodes = [node("L4", "L4", running=[holding("x-1", *held)])]
    assert steps(plan(fleet(x=[slice_of("4G"), slice_of("8G")]), nodes)) == []
    assert steps(plan(fleet(x=[slice_of("6G"), slice_of("8G")]), nodes)) == ["resize x-1 B"]


def test_a_24_gb_card_has_24_gb_but_its_slices_sum_to_what_it_reports():
    assert cards(plan(fleet(x=[{"memory": "24GB"}], y=[{"memory": "25GB"}]), [node("RTX 4090", "L4")])) == {"x-1": "B"}
    halves = plan(fleet(x={"replicas": 2, "devices": [slice_of("12G")]}), [node("RTX 4090")])
    assert "12 GiB of A is held by x-1" in halves["unplaced"]["x-2"]
    assert not plan(fleet(x={"replicas": 2, "devices": [slice_of("50%")]}), [node("RTX 4090")])["unplaced"]


def test_other_owners_and_foreign_memory_count_but_a_desktop_does_not_block_a_card():
    def used(card, mib):
        return holding("python", {"id": card, "sharing": "shared", "memory_mib": mib}, owner=None, foreign=True)

    nodes = [node("L4", "L4", "L4", running=[holding("y-1", "A", owner="other"), used("B", 20000), used("C", 400)])]
    result = plan(
        fleet(x={"replicas": 2, "devices": ["L4"]}, small=[slice_of("2G")], big=[slice_of("4G")], z={}), nodes
    )
    assert cards(result) == {"x-1": "C", "small-1": "B", "z-1": ""}
    assert "A is held by other/y-1" in result["unplaced"]["x-2"]


def test_a_mig_request_takes_the_smallest_device_that_serves_and_the_card_is_not_whole():
    mig = [
        {"id": "MIG-1", "profile": "3g.40gb", "memory_mib": 40192},
        {"id": "MIG-2", "profile": "1g.10gb", "memory_mib": 9728},
    ]
    nodes = [{"name": "gpu1", "gpus": [{"id": "A", "model": "A100", "memory_mib": 81920, "mig": mig}]}]
    result = plan(fleet(x=[{"sharing": "mig", "memory": "10GB"}], y=["A100"]), nodes)
    assert cards(result) == {"x-1": "MIG-2"}
    assert "in MIG mode" in result["unplaced"]["y-1"]


def test_an_update_that_does_not_fit_keeps_its_cards_from_others():
    result = plan(fleet(x=["A100"], y=["L4"]), [node("L4", running=[holding("x-1", "A")])])
    assert (result["steps"], list(result["unplaced"])) == ([], ["x-1", "y-1"])


def test_a_refusal_is_counted_by_reason_with_the_nearest_miss():
    nodes = [node("L4", name="a"), node("L4", name="b"), node("A100", name="c", cpus=2)]
    assert plan(fleet({"cpus": 4}, x=["A100"]), nodes)["unplaced"]["x-1"] == (
        "0 of 3 nodes fit: 2 have no A100, 1 has too few free CPUs. Nearest: c has 2 of 2 CPUs free, and 4 are wanted."
    )


def test_only_prune_absent_and_fewer_replicas_remove_and_protection_refuses():
    nodes = [node(running=[holding("x-1"), holding("x-2"), holding("old-1"), holding("kept-1", protect=True)])]
    assert steps(plan(fleet(), nodes)) == []
    assert steps(plan(fleet(x={}, old={"state": "absent"}), nodes)) == ["remove old-1", "remove x-2"]
    pruned = plan(fleet(prune=True), nodes)
    assert (len(pruned["steps"]), list(pruned["refused"])) == (3, ["kept-1"])


def test_replicas_change_one_wave_at_a_time_and_a_handover_waits_for_its_giver():
    running = [holding("x-1", "A"), holding("x-2", "B"), holding("a-1", "C")]
    result = plan(
        fleet(x={"replicas": 2, "devices": ["A100"]}, a=[{"id": "B"}]),
        [node("L4", "L4", "L4", "A100", "A100", running=running)],
    )
    assert result["waves"] == [["x-1"], ["a-1", "x-2"]]


def test_a_scale_down_that_frees_room_still_changes_one_replica_at_a_time():
    nodes = [node(cpus=16, running=[holding(f"x-{at}", cpus=6 if at == 3 else 5) for at in (1, 2, 3)])]
    assert plan(fleet({"cpus": 8}, x={"replicas": 2}), nodes)["waves"] == [["x-1", "x-3"], ["x-2"]]


def test_pruning_waits_while_a_possible_successor_cannot_be_placed():
    result = plan(fleet(prune=True, new=["A100"]), [node("L4", running=[holding("old-1", "A")])])
    assert (result["steps"], result["waves"], list(result["refused"])) == ([], [], ["old-1"])


def test_a_server_with_a_choice_leaves_the_node_that_another_needs():
    nodes = [node("A100", name="m", labels={"team": "ml"}), node("L4", name="n")]
    for needy in ({"devices": ["A100"]}, {"devices": [{}], "selector": {"team": "ml"}}):
        assert not plan(fleet(a={"devices": [{}], "priority": 1}, b=needy), nodes)["unplaced"]


def test_a_takeover_goes_to_its_server_and_only_one_replica_gets_the_port():
    unit = holding("ollama.service", owner=None, foreign=True, port=11434)
    nodes = [node(name="a"), node(name="b", running=[unit])]
    result = plan(fleet(x={"replicas": 2, "replaces": "ollama", "port": 11434}), nodes)
    assert [it["node"] for it in result["placed"].values()] == ["b", "a"]


def test_an_unread_node_may_hold_a_missing_replica():
    nodes = [node(running=[holding("x-1")]), {"name": "gpu2", "reachable": False}]
    result = plan(fleet({"cpus": 1}, x={"replicas": 2}, y={"node": "gpu1"}), nodes)
    assert steps(result) == ["update x-1", "create y-1"]
    assert "may already run on gpu2" in result["unplaced"]["x-2"]


def test_of_two_copies_the_one_verified_last_stays():
    nodes = [
        node(name="a", running=[holding("x-1", verified_at=2)]),
        node(name="b", running=[holding("x-1", verified_at=1)]),
    ]
    assert plan(fleet(x={}), nodes)["steps"] == [{"action": "remove", "instance": "x-1", "node": "b"}]


def test_the_example_fleet_is_spread_over_its_racks():
    inventory = yaml.safe_load((REPOSITORY / "playbooks/fleet/inventory.yml").read_text())["all"]
    nodes = [
        node(*["RTX 4090"] * 3, name=name, labels=it["gpufleet_labels"]) for name, it in inventory["hosts"].items()
    ]
    placed = plan(inventory["vars"]["gpufleet"], nodes)["placed"]
    assert placed["chat-1"]["node"] != placed["chat-2"]["node"]
    assert placed["chat-1"]["watts"] == 4 * 5 + 350


@given(st.lists(st.dictionaries(st.integers(0, 4), st.integers(0, 9)), max_size=4))
def test_an_assignment_is_found_whenever_one_exists_and_is_the_cheapest(costs):
    whole = [it for it in itertools.product(*costs) if len(set(it)) == len(it)]
    chosen = cheapest_assignment(costs)
    assert (None not in chosen) == bool(whole)
    if whole:
        assert sum(map(dict.get, costs, chosen)) == min(sum(map(dict.get, costs, it)) for it in whole)


REQUESTS = st.sampled_from(
    [{}, {"count": 2}, {"model": "A100"}, {"id": "A"}, {"id": "B"}, slice_of("10G"), slice_of("50%")]
)
INSTANCES = st.fixed_dictionaries({"replicas": st.integers(0, 3), "devices": st.lists(REQUESTS, max_size=2)})
FLEETS = st.builds(
    lambda cpus, it: fleet({"cpus": cpus}, **it), st.integers(0, 4), st.dictionaries(st.sampled_from("wxyz"), INSTANCES)
)
NODES = st.lists(st.lists(st.sampled_from(list(MEMORY)), max_size=4), min_size=1, max_size=3).map(
    lambda lists: [node(*models, name=f"gpu{at}", cpus=8) for at, models in enumerate(lists)]
)


@given(FLEETS, FLEETS, NODES)
def test_nothing_is_overbooked_and_order_does_not_matter(first, second, nodes):
    nodes = applied(plan(first, nodes), nodes)
    assert plan(first, nodes)["steps"] == []
    result = plan(second, nodes)
    backwards = [{**it, "gpus": it["gpus"][::-1], "instances": it["instances"][::-1]} for it in reversed(nodes)]
    assert plan({**second, "instances": dict(reversed(second["instances"].items()))}, backwards) == result
    assert {name for wave in result["waves"] for name in wave} == {it["instance"] for it in result["steps"]}
    for it in applied(result, nodes):
        assert sum(held["cpus"] for held in it["instances"]) <= 8
        used = Counter()
        for device in (device for held in it["instances"] for device in held["devices"]):
            used[device["id"]] += device["memory_mib"]
        assert all(used[gpu["id"]] <= gpu["memory_mib"] for gpu in it["gpus"])


def test_a_card_that_a_server_gave_up_is_not_taken_back_from_its_new_holder():
    running = [holding("d-1", "B", "C"), holding("b-1")]
    for instances in ({"b": ["L4"], "d": ["L4"]}, {"b": [{"id": "C"}], "d": ["L4"]}, {"b": [{"id": "B"}], "d": ["L4"]}):
        for priority in (0, 1):
            spec = fleet({"cpus": 1}, d=instances["d"], b={"devices": instances["b"], "priority": priority})
            assert sorted(cards(plan(spec, [node("A100", "L4", "L4", running=running)])).values()) == ["B", "C"]


def test_a_rare_large_node_is_kept_for_servers_like_the_one_that_needed_another():
    large = [node("L4", "L4", name=name, cpus=64) for name in "ab"]
    large[0]["instances"] = [holding("big-1", "A", "B", cpus=60)]
    spec = fleet(big={"sku": "big"}, x=[{}])
    spec["skus"] = {"big": {"cpus": 60, "devices": [{"count": 2}]}, "s": {"cpus": 24}}
    small = [node("L4", "L4", name=name, cpus=32) for name in "cde"]
    assert plan(spec, large + small)["placed"]["x-1"]["node"] == "c"
