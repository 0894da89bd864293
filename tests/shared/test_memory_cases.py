"""The model configurations beside the checkout, read in place."""

import json

import pytest

from tests.lab.dimensions import estimated, is_right
from tests.lab.paths import SHARED_CASES

FOLDER = SHARED_CASES / "memory"
CASES = sorted(FOLDER.glob("*.json"))


def test_the_cases_are_there():
    assert CASES, f"no cases in {FOLDER}"


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_configuration_comes_to_what_is_expected(path):
    case = json.loads(path.read_text())
    found = estimated(case["files"])
    assert is_right(found, case["expect"]), found
    assert found["warnings"] == []
