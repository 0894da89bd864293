from dataclasses import replace

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read
from ansible_collections.gpufleet.llm.plugins.module_utils._setup import settings
from ansible_collections.gpufleet.llm.plugins.module_utils._setup.settings import CardRequest, CardSettings, CardState

A100 = CardState(
    "GPU-1", "nvidia", "A100", "GPU-1", CardSettings(400, False, ()), least_w=100, most_w=400, default_w=400
)
SPLIT = replace(A100, now=CardSettings(400, False, ("1g.10gb", "3g.40gb")), mig_on=True)
RADEON = CardState("GPU-2", "amd", "RX 7900", "/sys/card", CardSettings(327), least_w=200, most_w=350)
NOTHING = CardSettings()


def plan(card, kept=NOTHING, **args):
    request = read(CardRequest, args)
    change = settings.differences(card, settings.wanted_for(card, request, kept))
    settings.refuse_in_use(card, change, request)
    return [
        " ".join(command).replace("nvidia-smi ", "").replace("-i GPU-1 ", "")
        for command in settings.commands(card, change)
    ]


@pytest.mark.parametrize(
    ("card", "args", "commands"),
    [
        (A100, {"power_limit": "300W"}, ["-pm 1", "-pl 300"]),
        (A100, {"power_limit": "default"}, []),
        (A100, {"mig": []}, []),
        (A100, {"mig": ["1g.10gb", "4G.40GB"]}, ["-mig 1", "mig -cgi 4g.40gb,1g.10gb -C"]),
        (replace(A100, mig_on=True), {"mig": []}, ["-mig 0"]),
        (SPLIT, {"mig": ["3g.40gb", "1g.10gb"]}, []),
        (SPLIT, {"mig": ["7g.80gb"]}, ["mig -dci", "mig -dgi", "mig -cgi 7g.80gb -C"]),
        (SPLIT, {"mig": []}, ["mig -dci", "mig -dgi", "-mig 0"]),
        (RADEON, {"persistence": False, "mig": []}, []),
    ],
)
def test_only_what_differs_is_set(card, args, commands):
    assert plan(card, **args) == commands


@pytest.mark.parametrize(
    ("card", "args", "said"),
    [
        (A100, {"power_limit": 99}, "takes 100 to 400 W, not 99"),
        (A100, {"power_limit": 401}, "takes 100 to 400 W, not 401"),
        (A100, {"power_limit": "lots"}, "expected watts"),
        (A100, {"power_limit": 300, "persistence": False}, "forgets its power limit"),
        (A100, {"mig": ["4g.40gb", "4g.40gb"]}, "8 slices"),
        (A100, {"mig": ["1g.10gb; reboot"]}, "expected a MIG profile"),
        (RADEON, {"power_limit": 351}, "takes 200 to 350 W, not 351"),
        (RADEON, {"mig": ["1g.10gb"]}, "does not support MIG"),
        (RADEON, {"persistence": True}, "no such mode"),
        (replace(A100, users=("process 7",)), {"power_limit": 300}, "in use by process 7"),
        (replace(A100, users=("process 7",)), {"mig": ["7g.80gb"], "allow_in_use": True}, "in use by process 7"),
    ],
)
def test_what_a_card_cannot_take_is_refused(card, args, said):
    with pytest.raises(GpufleetError, match=said):
        plan(card, **args)


def test_a_card_in_use_that_is_already_right_is_no_error_and_may_be_limited_when_allowed():
    busy = replace(SPLIT, users=("process 7",))
    assert plan(busy, mig=["1g.10gb", "3g.40gb"]) == []
    assert plan(busy, power_limit=250, allow_in_use=True) == ["-pm 1", "-pl 250"]


def test_a_later_request_keeps_an_earlier_ones_settings():
    wanted = settings.wanted_for(A100, CardRequest(power_limit=300), CardSettings(mig=("7g.80gb",)))
    assert wanted == CardSettings(300, True, ("7g.80gb",))


def test_the_boot_script_turns_mig_on_again_and_destroys_nothing():
    script = settings.boot_script([(SPLIT, SPLIT.now)])
    assert script.index("-mig 1") < script.index("-cgi 3g.40gb,1g.10gb") < script.index("cdi generate")
    assert "-dgi" not in script


def test_cards_are_named_by_uuid_or_address_in_any_case():
    known = {"GPU-1a": "GPU-1a", "0000:0a:00.0": "GPU-1a", "GPU-2": "GPU-2"}
    assert settings.select(["0A:00.0", "gpu-1A"], known) == ["GPU-1a"]
    assert settings.select([], known) == ["GPU-1a", "GPU-2"]
    with pytest.raises(GpufleetError, match="no card GPU-3"):
        settings.select(["GPU-3"], known)
