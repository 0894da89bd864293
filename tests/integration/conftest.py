import pytest

from tests.lab.model_hosts import ModelHost
from tests.lab.models import tiny_gguf
from tests.lab.node import LocalNode
from tests.lab.site import PORTS, Site
from tests.lab.sshd import running_sshd


@pytest.fixture
def site(tmp_path, tmp_path_factory):
    place = Site(tmp_path)
    # Sending and compiling the core costs more than most runs, so a worker's nodes keep one copy.
    place.env["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp() / "cache")
    yield place
    place.close()


@pytest.fixture
def _no_cached_code(site):
    """A node that has never seen the core, and keeps it in the site's folder."""
    site.env["XDG_CACHE_HOME"] = str(site.folder / "cache")


@pytest.fixture
def node(site):
    return LocalNode(site)


@pytest.fixture(scope="session")
def ggufs(tmp_path_factory):
    """Two models that answer differently."""
    folder = tmp_path_factory.mktemp("models")
    return [tiny_gguf(folder / f"tiny{seed}.gguf", seed) for seed in (0, 1)]


@pytest.fixture
def ports():
    """A test that has this takes no port of the default range, and so runs beside any other."""
    return PORTS


@pytest.fixture
def sku(ggufs):
    """Declared cards are not real, so the model runs on the CPU."""
    return {"models": [{"name": "tiny", "from": str(ggufs[0])}], "devices": [{"model": "4090"}], "require_gpu": False}


@pytest.fixture
def model_host():
    host = ModelHost()
    yield host
    host.close()


@pytest.fixture(scope="session")
def ssh_config(tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("ssh")) as config:
        yield config
