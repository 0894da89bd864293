"""The worked cases beside the checkout, read in place."""

import json

import pytest

from ansible_collections.gpufleet.llm.plugins.filter.diagnose import diagnose_filter
from tests.lab.paths import SHARED_CASES

FOLDER = SHARED_CASES / "ollama"
CASES = sorted(FOLDER.glob("*.json"))


def test_the_cases_are_there():
    assert CASES, f"no cases in {FOLDER}"


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_case_gets_its_backend_cause_and_fix(path):
    case = json.loads(path.read_text())
    expect, got = case["expect"], diagnose_filter(case["evidence"])
    assert (got["backend"], got["cause"]) == (expect["backend"], expect["cause"])
    assert got["fix"]["env"] == expect.get("env", got["fix"]["env"])
    if expect["cause"] in (None, "no_gpu"):
        assert not any(got["fix"].values())
    else:
        assert got["certain"]
        assert got["evidence"]
        assert got["fix"]["steps"]
