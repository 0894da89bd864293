"""The `ansible` package from PyPI, for its openstack.cloud collection."""

import subprocess
import sys

from tests.lab.paths import LAB, locked

PEER = LAB / "peer"


def peer_collections():
    with locked(LAB / "peer.lock"):
        if not (PEER / "ansible_collections" / "openstack").exists():
            install = ["install", "-q", "--no-deps", "--no-compile", "--target", PEER, "ansible"]
            subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return PEER
