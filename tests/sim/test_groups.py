"""A server that spans nodes, with a fault at every point of its change."""

import itertools

import pytest

from tests.sim import promises
from tests.sim.edges import ask
from tests.sim.simulation import simulation


def pids(sim):
    return {it.pid for it in promises.running(sim.world, "prod")}


def serving(sim):
    return {name for names in promises.service(sim.world, "prod")[0].values() for name in names}


def deployed(sim, **words):
    sim.gateway("prod")
    sim.declare("prod", "chat", model="vllm", nodes=2, **words)
    assert not sim.deploy("prod").errors


@pytest.mark.parametrize(
    ("fault", "hosts"),
    [
        ("kill", 2),
        *(
            pytest.param(it, hosts, marks=pytest.mark.long)
            for it in ("lose node", "fill disk", "dead")
            for hosts in (2, 4)
        ),
        pytest.param("kill", 4, marks=pytest.mark.long),
    ],
)
def test_a_fault_before_any_effect_of_a_change_is_put_right_by_the_next_run(fault, hosts):
    """In place on two hosts, and by a move on four."""
    for point in itertools.count(1):
        with simulation(*[["4090"]] * hosts) as sim:
            deployed(sim, key="one")
            sim.declare("prod", "chat", key="two")
            before = sim.world.effects
            sim.deploy("prod", fault=fault, at=point)
            if sim.world.effects - before < point:
                break
            sim.settle()
    assert point > 30


def test_a_change_that_the_leader_has_committed_is_finished_with_no_restart():
    finished = 0
    for point in itertools.count(25):
        with simulation(["4090"], ["4090"]) as sim:
            deployed(sim)
            sim.declare("prod", "chat", context=1024)
            effects = sim.world.effects
            sim.deploy("prod", fault="kill", at=point)
            if sim.world.effects - effects < point:
                break
            leader, follower = (
                ask(sim.world, it, "facts", {})["facts"]["instances"][0] for it in sim.world.hosts.values()
            )
            if leader["spec"].get("context") and follower["staged"]:
                finished, before = finished + 1, pids(sim)
                sim.reach("gpu1", up=False)
                assert "only gpu1 can tell" in sim.deploy("prod").plan.refused["chat-1"]
                sim.settle()
                assert pids(sim) == before
    assert finished


def test_a_rename_on_full_hardware_that_fails_brings_the_old_group_back():
    with simulation(["4090"], ["4090"]) as sim:
        deployed(sim)
        sim.rename("prod", "chat", "talk")
        sim.declare("prod", "talk", doomed=True)
        sim.configure("prod", prune=True)
        assert sim.deploy("prod").errors[-1] == ("gpu2", "talk-1: Rolled back: the previous server is running.")
        assert serving(sim) == {"chat-1"}


@pytest.mark.parametrize("condition", ["dead", "hung"])
def test_a_follower_that_is_down_is_the_groups_drift(condition):
    with simulation(["4090"], ["4090"]) as sim:
        deployed(sim)
        before = pids(sim)
        sim.strike("gpu2", 0, condition)
        assert not ask(sim.world, sim.world.hosts["gpu1"], "list", {})["instances"][0]["healthy"]
        assert not sim.deploy("prod").errors
        assert serving(sim) == {"chat-1"}
        assert before.isdisjoint(pids(sim))


def test_a_failed_change_waits_for_no_member_whose_node_is_given_up():
    with simulation(["4090"], ["4090"], ["4090"]) as sim:
        deployed(sim)
        sim.reach("gpu2", up=False)
        sim.configure("prod", drain="gpu2")
        sim.declare("prod", "chat", doomed=True)
        rollout = sim.deploy("prod")
        assert "that ends with no rollback" in "".join(rollout.text)
        assert rollout.errors[-1][1] == "chat-1: The change was undone."


def test_a_node_makes_no_member_without_a_plan():
    with simulation(["4090"]) as sim:
        server = {"name": "chat-1", "engine": "vllm", "models": ["org/big"], "nodes": 2}
        (error,) = ask(sim.world, sim.world.hosts["gpu1"], "converge", {"owner": "prod", "instances": [server]})[
            "errors"
        ]
        assert "Use the deploy playbook" in error
