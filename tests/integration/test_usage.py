"""The usage playbook and the report's traffic, on files of the gateway's format."""

import csv
import json
import re
from datetime import date, datetime, timezone

import pytest

from tests.integration.test_fleet import add_nodes, down, in_browser
from tests.lab.ports import free_port
from tests.lab.usage import line, write_day

ODD = "<img src=x>{{ 7 * 7 }},"


def test_the_playbook_sums_every_gateway_of_an_inventory_that_has_no_spec(site, ports):
    add_nodes(site, {"a": "r1", "b": "r1", "c": "r1"})
    for name in "ab":
        write_day(site.folder / name, "2026-11-30", line())
        write_day(site.folder / name, "2026-12-01", line() + line(model=ODD, status=500))
    site.hosts["down"] = down("r2")
    run = site.playbook("gpufleet.llm.usage", ok=False, gpufleet_since=date(2026, 12, 1), gpufleet_usage="sums.csv")
    _, *rows, total, note = run.shown("Show the usage")
    sums = [
        ["prod", "2026-12-01", "interns", model, "2", errors, "24", "68", "0"]
        for model, errors in ((ODD, "2"), ("coder-v1", "0"))
    ]
    assert [re.split("  +", row) for row in rows] == sums
    assert (total.split(), note.partition(",")[0]) == (["total", "4", "2", "48", "136", "0"], "down could not be read")
    assert list(csv.reader((site.folder / "sums.csv").read_text().splitlines()))[1:] == sums

    site.hosts = {"a": site.hosts["a"]}
    site.playbook("gpufleet.llm.usage", "-e", "gpufleet_by=key gpufleet_usage=sums.json")
    (row,) = json.loads((site.folder / "sums.json").read_text())["usage"]
    assert list(row.values()) == ["prod", "interns", 3, 1, 36, 102, 0]
    assert 'Did you mean "model"?' in site.playbook("gpufleet.llm.usage", ok=False, gpufleet_by="key,models").out


@pytest.mark.system
def test_the_report_shows_recent_traffic_and_keeps_text_as_text(site):
    node = add_nodes(site, {"a": "r1", "b": "r1"})["a"]
    assert node.ask("gateway", {"owner": "prod", "port": free_port()})["errors"] == []
    try:
        lines = line(tokens_in=1200) + line(key=ODD, tokens_in=None, tokens_out=None) + line(model=None, status=429)
        write_day(site.folder / "a", datetime.now(timezone.utc).date(), lines)
        write_day(site.folder / "a", "2020-01-01", line())
        site.playbook("gpufleet.llm.report")
    finally:
        node.ask("gateway", {"owner": "prod", "state": "absent"})
    traffic = json.loads((site.folder / "gpufleet-report.json").read_text())["traffic"]
    assert traffic["total"] == {"requests": 3, "errors": 1, "tokens_in": 1212, "tokens_out": 68, "uncounted": 1}
    assert [(it["model"], it["requests"]) for it in traffic["by_model"]] == [("coder-v1", 2), (None, 1)]
    assert [(it["key"], it["uncounted"]) for it in traffic["by_key"]] == [(ODD, 1), ("interns", 0)]
    shown = in_browser(site.folder / "gpufleet-report.html")
    for text in ("in the last 7 days", "<b>1,212</b> in", "no count of tokens", "&lt;img src=x&gt;{{ 7 * 7 }}"):
        assert text in shown
    assert "<img" not in shown
