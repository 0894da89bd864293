"""Fixed seeds, and the simulation's own soundness."""

import itertools
import os
import subprocess
import sys

import pytest

from tests.contract import check_contract
from tests.sim.edges import MemoryNode
from tests.sim.histories import draw, failure_of, kind_of, shrunk
from tests.sim.simulation import simulation
from tests.sim.specs import MODELS
from tests.sim.unfixed import UNFIXED, take_out


@pytest.mark.parametrize(
    "first", [0, 100, 200, *(pytest.param(it, marks=pytest.mark.long) for it in range(300, 2000, 100))]
)
def test_a_hundred_histories_keep_every_promise(first):
    for seed in range(first, first + 100):
        assert not (error := failure_of(draw(seed))), f"seed {seed}: {error!r}\n{shrunk(draw(seed))}"


def test_the_runtime_in_memory_keeps_the_contract_of_the_real_ones():
    with simulation(["4090"] * 3) as sim:
        check_contract(MemoryNode(sim.world), {"models": [{**MODELS["a"], "name": "tiny"}], "require_gpu": False})


PLAYED = """
from tests.sim.histories import draw, simulation
for seed in range(8):
    with simulation(*draw(seed).cards) as sim:
        for step in draw(seed).steps:
            run = getattr(sim, step.verb)(*step.args, **step.words)
            print(sim.world.effects, run and len(run.errors), run and run.plan.steps)
"""


def test_a_seed_plays_the_same_in_any_process():
    def played(hashing):
        env = {**os.environ, "PYTHONHASHSEED": hashing}
        return subprocess.run(
            [sys.executable, "-c", PLAYED], env=env, capture_output=True, text=True, check=True
        ).stdout

    assert "create" in (first := played("1"))
    assert played("2") == first


def found(promise):
    return next((seed for seed in range(5000) if kind_of(failure_of(draw(seed))) == promise), None)


def test_a_failure_shrinks_to_a_short_test_that_fails_alike(monkeypatch):
    promise = take_out("the user's own model", monkeypatch)
    with pytest.raises(AssertionError, match=promise):
        exec(written := str(shrunk(draw(found(promise)))), {"simulation": simulation})
    assert len(written.splitlines()) <= 4


@pytest.mark.long
@pytest.mark.parametrize("fix", UNFIXED)
def test_the_seeds_find_a_fault_whose_fix_is_taken_out(fix, monkeypatch):
    seed = found(take_out(fix, monkeypatch))
    assert seed is not None
    print(f"{fix}: seed {seed}")
    monkeypatch.undo()
    assert not failure_of(draw(seed))


@pytest.mark.parametrize(("fault", "loses_ledger"), [("kill", False), ("kill", True), ("fill disk", False)])
def test_a_fault_before_any_effect_of_a_change_is_put_right_by_the_next_run(fault, loses_ledger):
    """Two servers swap cards and change their model, and a third starts beside its predecessor."""
    for point in itertools.count(1):
        with simulation(["4090", "L4", "A100"]) as sim:
            sim.gateway("prod")
            for name, cards in (("one", "4090"), ("two", "L4"), ("third", "slice")):
                sim.declare("prod", name, cards=cards, model="b" if name == "third" else "a")
            sim.deploy("prod")
            sim.rewrite_source("a")
            for name, cards in (("one", "L4"), ("two", "4090"), ("third", "slice")):
                sim.declare("prod", name, cards=cards, context=2048)
            before = sim.world.effects
            sim.deploy("prod", fault=fault, at=point)
            if sim.world.effects - before < point:
                break
            if loses_ledger:
                sim.lose_ledger("gpu1")
            sim.settle()
    assert point > 50
