import os

import pytest

from tests.integration.conftest import ggufs, model_host, node, ports, site, sku, ssh_config  # noqa: F401
from tests.lab.openstack_cloud import OpenStack


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """Comes before `site`, so that no credentials but its own reach the programs that a test runs."""
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)
    running = OpenStack(tmp_path)
    for name, value in running.env.items():
        monkeypatch.setenv(name, value)
    yield running
    running.close()
