"""Packing a production trace, with the whole list planned at once."""

import pytest

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan
from tests import trace


@pytest.mark.parametrize(("name", "least"), {**trace.PUBLISHED_BEST, "default": 96.4}.items())
def test_allocation_beats_the_published_best_and_leaves_out_nothing_that_fits(name, least):
    nodes, pods = trace.nodes(), {f"p{at}": pod for at, pod in enumerate(trace.arrivals(name, seed=100))}
    result = plan(trace.fleet(pods), nodes)
    assert trace.allocation(result["placed"], nodes) > least
    assert plan(trace.fleet(pods), trace.running(nodes, result["placed"]))["steps"] == []
