import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._node.host import units


@pytest.mark.parametrize(
    ("state", "expected"), [("active", True), ("reloading", True), ("inactive", False), ("failed", False)]
)
def test_a_unit_is_active_also_while_it_reloads(monkeypatch, state, expected):
    monkeypatch.setattr(units, "run", lambda *_: f"ActiveState={state}\n")
    assert units.is_active("haproxy.service") is expected
