import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.gfx import IGPU_FLAG, OVERRIDE, amd_environment
from ansible_collections.gpufleet.llm.plugins.module_utils._model.cards import Gpu


@pytest.mark.parametrize(
    ("targets", "version", "env"),
    [
        (["gfx1100"], None, {}),
        (["gfx90a:sramecc+:xnack-"], None, {}),
        (["gfx803"], None, {}),
        ([None], None, {}),
        (["gfx1031"], "latest", {OVERRIDE: "10.3.0"}),
        (["gfx1035"], "0.24.0", {OVERRIDE: "10.3.0"}),
        (["gfx1035"], None, {OVERRIDE: "10.3.0", IGPU_FLAG: "1"}),
        (["gfx1150"], "0.13.0-rocm", {OVERRIDE: "11.0.2"}),
        (["gfx1150"], "0.18.0", {}),
        (["gfx90c"], "0.12.3", {OVERRIDE: "9.0.0"}),
        (["gfx90c"], "0.12.4", {}),
        (["gfx1030", "gfx1032"], None, {OVERRIDE: "10.3.0"}),
        (["gfx1100", "gfx1032"], None, {f"{OVERRIDE}_2": "10.3.0"}),
    ],
)
def test_a_new_instance_gets_what_its_cards_need(targets, version, env):
    cards = [Gpu(id=f"card{index}", index=index, vendor="amd", gfx=gfx) for index, gfx in enumerate(targets)]
    assert amd_environment(cards, version) == env


def test_other_vendors_need_nothing():
    cards = [Gpu(id="a", vendor="nvidia", integrated=True), Gpu(id="b", vendor="hygon", gfx="gfx1031")]
    assert amd_environment(cards, None) == {}
