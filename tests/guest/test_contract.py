import pytest

from tests.contract import check_contract
from tests.lab.guest_gear import set_nvidia_hook


@pytest.mark.parametrize("runtime", ["systemd", "docker"])
def test_the_runtime_keeps_the_contract(guest, node, sku, runtime):
    set_nvidia_hook(guest, runtime == "docker")
    node.settings["runtime"] = runtime
    check_contract(node, sku)
