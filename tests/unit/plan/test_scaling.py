"""The planner's work grows in step with the fleet. Calls are counted, which other work on the machine cannot change."""

import cProfile
import pstats

import pytest

from tests.bench import scaling


def calls(inputs):
    profile = cProfile.Profile()
    profile.runcall(scaling.plan, *inputs)
    return pstats.Stats(profile).total_calls


@pytest.mark.long
@pytest.mark.parametrize("case", scaling.CASES)
def test_ten_times_the_fleet_takes_at_most_twelve_times_the_calls(case):
    assert calls(case(10)) <= scaling.MOST * calls(case(1))
