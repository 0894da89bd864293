"""What differs on the oldest Python that a node may have."""

from tests.lab.model_hosts import ModelHost
from tests.lab.paths import REPOSITORY

from .conftest import run

DOWNLOAD = """
import pathlib, sys
from ansible_collections.gpufleet.llm.plugins.module_utils._node.host import http_client
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.huggingface import Repository
http_client.SILENCE_S = 0.5
repository = Repository("hf://lab/m", {"HF_ENDPOINT": sys.argv[1], "NO_PROXY": "*"})
repository.download({pathlib.Path(sys.argv[2], file.path): file for file in repository.files()})
"""


def test_a_stalled_download_goes_on_although_a_socket_s_timeout_is_no_timeout_error(oldest_python, tmp_path):
    host = ModelHost()
    host.publish_on_hub("lab/m", "main", {"weights": b"0123456789"})
    host.stall_once.add("/lab/m/resolve/main/weights")
    try:
        run(oldest_python, "-B", "-c", DOWNLOAD, f"http://{host.address}", tmp_path, cwd=REPOSITORY)
    finally:
        host.close()
    assert ((tmp_path / "weights").read_bytes(), host.stall_once) == (b"0123456789", set())
