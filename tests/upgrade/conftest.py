import pytest

from tests.integration.conftest import ggufs, node, site, sku  # noqa: F401
from tests.upgrade.releases import unpack_release


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("released"))
