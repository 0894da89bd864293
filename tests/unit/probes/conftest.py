import os

import pytest

from tests.lab.cards import build_cards


@pytest.fixture
def plug(tmp_path, monkeypatch):
    """Make this process see the given cards, and none of this machine's cards, tools or name tables."""

    def plug_in(*cards, **options):
        machine = build_cards(tmp_path / "machine", cards, **options)
        for name, value in machine.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("XDG_DATA_DIRS", str(tmp_path / "share"))
        return machine

    return plug_in


@pytest.fixture
def without_smi(monkeypatch):
    return lambda: monkeypatch.setenv("PATH", os.devnull)


@pytest.fixture(params=["nvml", "nvidia-smi"])
def plug_nvidia(request, plug, without_smi):
    """Like `plug`, once for each way of reading NVIDIA cards, with the other way missing."""

    def plug_in(*cards, **options):
        machine = plug(*cards, nvml=request.param == "nvml", **options)
        if request.param == "nvml":
            without_smi()
        return machine

    return plug_in
