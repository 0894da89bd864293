import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.filter.diagnose import diagnose_filter
from ansible_collections.gpufleet.llm.plugins.module_utils._doctor import messages
from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.causes import CAUSES
from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.condense import condense

from .logs import CPU, CUDA, ROCM
from .test_backend import LOGS
from .test_causes import MACHINES

SETTINGS = settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
ODD = [
    None,
    True,
    -1,
    0,
    10**5000,
    float("nan"),
    1e-320,
    "",
    "-1",
    "٣",
    "gfx",
    "\ud800",
    b"\xff",
    [],
    [[]],
    [None],
    {},
    {1: 2},
]
NEEDLES = [it.needle for it in (*messages.START, *messages.LAUNCH, *messages.LOAD, *messages.SERVER)]
LINES = sorted({line for lines, _, _ in LOGS.values() for line in lines})
LINES += [line for _, evidence, _, _ in MACHINES.values() for line in evidence.get("lines", ())]
LOG = st.lists(st.sampled_from(LINES) | st.sampled_from(NEEDLES) | st.sampled_from([CPU, CUDA, ROCM]), max_size=8)


def spoil(value, chance):
    """The same evidence with a few parts of the wrong shape."""
    if chance.random() < 0.08:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {name: spoil(item, chance) for name, item in value.items()}
    return [spoil(item, chance) for item in value] if isinstance(value, list) else value


@SETTINGS
@given(LOG, st.sampled_from(list(MACHINES.values())), st.booleans(), st.randoms(use_true_random=True))
def test_any_evidence_gets_a_sound_answer(lines, machine, managed, chance):
    cards, rest, _, _ = machine
    ps = {"models": [{"name": "m", "size": 9, "size_vram": 9}]}
    evidence = {**rest, "log": lines, "ps": ps, "managed": managed, "host": {"gpus": cards, **rest.get("host", {})}}
    for given_evidence in (evidence, *(spoil(evidence, chance) for _ in range(5))):
        got = diagnose_filter(given_evidence)
        json.dumps(got, allow_nan=False)
        if got["backend"] in ("gpu", "unknown"):
            assert got["cause"] is None
            assert not any(got["fix"].values())
        else:
            assert got["cause"] in CAUSES
        assert got["certain"] != bool(got["needs"])
    if managed:
        assert {action["kind"] for action in diagnose_filter(evidence)["fix"]["actions"]} <= {"restart"}


@SETTINGS
@given(LOG)
def test_a_condensed_log_gives_the_same_answer(lines):
    log = "\n".join(lines)
    assert diagnose_filter(condense([log.encode()])) == diagnose_filter(log)


def test_the_filter_takes_a_bare_log():
    got = diagnose_filter(CUDA)
    assert (got["backend"], got["gpus"][0]["name"], got["fix"]["env"]) == ("gpu", "NVIDIA L4", {})
