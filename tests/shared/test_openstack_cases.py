"""The flavor records beside the checkout, read in place."""

import json

import pytest

from ansible_collections.gpufleet.llm.plugins.filter.flavor_gpu import flavor_gpu
from tests.lab.paths import SHARED_CASES

FOLDER = SHARED_CASES / "openstack"
CASES = [case for path in sorted(FOLDER.glob("*.json")) for case in json.loads(path.read_text())]


def test_the_cases_are_there():
    assert CASES, f"no cases in {FOLDER}"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["flavor"]["name"])
def test_a_flavor_is_read_as_it_is_labelled(case):
    got = flavor_gpu(case["flavor"])
    assert {name: got[name] for name in case["expect"]} == case["expect"]
