"""Summing a gateway's lines on its node, and the nodes' sums on the controller."""

import json
import tracemalloc
from datetime import datetime, timedelta, timezone

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._node.entry import handle
from ansible_collections.gpufleet.llm.plugins.plugin_utils._report.usage import usage_table
from tests.lab.usage import line, write_day

NO_COUNT = {"tokens_in": None, "tokens_out": None}
REFUSED = {**NO_COUNT, "model": None, "server": None, "node": None, "first_byte_ms": None}


def ask(state, **query):
    return handle({"op": "usage", "settings": {"state_dir": str(state)}, "args": query})


@pytest.mark.parametrize(
    ("changes", "counts"),
    [
        ({}, (0, 12, 34, 0)),
        ({"path": "/v1/embeddings", "tokens_out": None}, (0, 12, 0, 0)),
        ({"tokens_in": 0, "tokens_out": 0}, (0, 0, 0, 0)),
        (NO_COUNT, (0, 0, 0, 1)),
        ({**NO_COUNT, "status": 499}, (1, 0, 0, 1)),
        ({**NO_COUNT, "status": 502}, (1, 0, 0, 1)),
        ({**NO_COUNT, "status": 499, "first_byte_ms": None}, (1, 0, 0, 0)),
        ({**NO_COUNT, "status": 400}, (1, 0, 0, 0)),
        ({**NO_COUNT, "path": "/api/show"}, (0, 0, 0, 0)),
        ({**REFUSED, "method": "GET", "path": "/v1/models"}, (0, 0, 0, 0)),
        ({**REFUSED, "key": None, "status": 401}, (1, 0, 0, 0)),
    ],
)
def test_a_request_is_uncounted_only_if_a_model_began_to_answer_it(tmp_path, changes, counts):
    write_day(tmp_path, "2026-12-30", line(**changes) * 2)
    (row,) = ask(tmp_path)["usage"]
    assert row["requests"] == 2
    assert [row[it] for it in ("errors", "tokens_in", "tokens_out", "uncounted")] == [2 * it for it in counts]


def test_a_torn_line_costs_no_other_line(tmp_path):
    whole = line(asked='{"time" \u2028').encode()
    odd = [line(tokens_in="9"), line(key=7), line(model=[]), line(status=None), "[]\n", "[" * 100_000 + "\n"]
    parts = [whole[:40], whole, b"\0" * 99, whole, whole.replace(b"gpu1", b"\xff"), *map(str.encode, odd), whole[:-9]]
    write_day(tmp_path, "2026-12-30", "").write_bytes(b"".join(parts))
    answer = ask(tmp_path)
    assert ([it["requests"] for it in answer["usage"]], answer["damaged_lines"]) == ([3], 9)


def test_days_and_owners_are_chosen_and_both_ends_are_included(tmp_path):
    days = [str(datetime.now(timezone.utc).date() - timedelta(ago)) for ago in (9, 6, 3, 0)]
    for day in days:
        write_day(tmp_path, day, line())
    write_day(tmp_path, days[0], line(), owner="test")
    write_day(tmp_path, "notes", "not a day")

    def found(**query):
        return [(it["owner"], days.index(it["day"])) for it in ask(tmp_path, **query)["usage"]]

    assert found(since=days[1], until=days[2]) == [("prod", 1), ("prod", 2)]
    assert found(until=days[0]) == [("prod", 0), ("test", 0)]
    assert (found(days=4), found(days=3)) == ([("prod", 2), ("prod", 3)], [("prod", 3)])
    assert (found(owner="test"), found(owner="none")) == ([("test", 0)], [])
    assert ask(tmp_path / "new") == {"errors": [], "usage": [], "damaged_lines": 0, "warnings": []}
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ({"since": "2026-02-30"}, "since: expected a day such as"),
        ({"since": "2026-02-02", "until": "2026-02-01"}, "until: is before since"),
        ({"since": "2026-02-02", "days": 3}, "days: cannot be given with since"),
        ({"owner": "../prod"}, "owner: expected a name"),
    ],
)
def test_a_bad_query_is_refused(tmp_path, query, said):
    assert said in ask(tmp_path, **query)["errors"][0]


def test_a_file_is_never_held_in_memory(tmp_path):
    ask(tmp_path)  # imports
    size = write_day(tmp_path, "2026-12-30", line() * 10_000).stat().st_size
    tracemalloc.start()
    (row,) = ask(tmp_path)["usage"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (row["tokens_out"], peak < size / 10) == (340_000, True)


def test_the_table_adds_up_gateways_and_says_what_it_lacks(tmp_path):
    write_day(tmp_path, "2026-12-29", line(tokens_in=1_234_567_890) + line(**REFUSED, key=None, status=401))
    write_day(tmp_path, "2026-12-30", line(**NO_COUNT) + "{")
    answer = json.loads(json.dumps(ask(tmp_path)))
    assert usage_table([answer, answer], ["key"], ["gw3"]) == [
        "OWNER  KEY      REQUESTS  ERRORS      TOKENS IN  TOKENS OUT  UNCOUNTED",
        "prod   interns         4       0  2,469,135,780          68          2",
        "prod   -               2       2              0           0          0",
        "total                  6       2  2,469,135,780          68          2",
        "UNCOUNTED requests were answered with no count of tokens, so the sums of tokens are too low.",
        "Lines that are damaged, and in no sum: 2.",
        "gw3 could not be read, so the usage of any gateway there is missing.",
    ]
    assert usage_table([ask(tmp_path, owner="none")], ["key"], []) == ["No requests are on record."]
