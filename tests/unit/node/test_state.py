import json
import os
import shutil
from pathlib import Path

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._node import ledger, state
from ansible_collections.gpufleet.llm.plugins.module_utils._node.state import State

FORMAT_1 = Path(__file__).with_name("ledger_format_1.json")


def test_a_ledger_of_format_1_opens_whole(tmp_path):
    shutil.copy(FORMAT_1, tmp_path / "ledger.json")
    ledger.save(State(tmp_path), ledger.load(State(tmp_path)))
    assert json.loads((tmp_path / "ledger.json").read_text()) == json.loads(FORMAT_1.read_text())


def test_a_user_gets_a_ledger_of_their_own_only_where_the_machine_has_none(tmp_path, monkeypatch):
    system = tmp_path / "var"
    monkeypatch.setattr(state, "SYSTEM_FOLDER", system)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(os, "access", lambda path, _: path != system)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    assert State.locate(None).root == tmp_path / "xdg" / "gpufleet"
    system.mkdir()
    with pytest.raises(GpufleetError, match="Use become"):
        State.locate(None)
    assert State.locate(str(tmp_path / "mine")).root == tmp_path / "mine"
