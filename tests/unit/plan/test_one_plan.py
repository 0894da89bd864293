"""The plan is what happens: nodes accept it unchanged, nothing is overbooked, and planning again gives no step."""

from collections import Counter

import pytest

from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.planner import make_plan
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet, read_nodes
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout.batches import batches_of

from .paper_nodes import PaperNodes
from .random_fleets import draw


def roll_out(seed):
    """Returns how often each kind of thing happened."""
    facts, specs = draw(seed)
    nodes = PaperNodes(read_nodes(facts))
    for fleet in map(read_fleet, specs):
        plan = make_plan(fleet, nodes.facts())
        for batch in batches_of(plan):
            nodes.carry_out(batch)
        again = make_plan(fleet, nodes.facts())
        assert not again.steps
        nodes.seen.update(step.action for step in plan.steps)
        nodes.seen["unplaced"] += len(plan.unplaced)
    return nodes.seen


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 10_000), marks=pytest.mark.long)], ids=str)
def test_every_node_accepts_the_plan_unchanged_and_planning_again_gives_no_step(seeds):
    seen = Counter()
    for seed in seeds:
        try:
            seen += roll_out(seed)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
    assert seen.keys() >= {"create", "update", "attach", "detach", "move", "remove", "surges", "groups", "unplaced"}
