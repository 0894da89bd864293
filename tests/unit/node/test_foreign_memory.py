"""Memory on a card, as the probes read it, becomes a claim only when it is not gpufleet's own."""

import json
import os
import subprocess
import sys

from ansible_collections.gpufleet.llm.plugins.module_utils._node.bundle import install_bundle
from tests.lab.cards import NvidiaCard, build_cards


def test_a_card_that_another_program_fills_is_not_handed_out(tmp_path):
    cards = [
        NvidiaCard("GPU-full", "0000:01:00.0", processes=((os.getpid(), 20000),)),
        NvidiaCard("GPU-desktop", "0000:02:00.0", graphics=((os.getpid(), 300),)),
    ]
    env = {**os.environ, **build_cards(tmp_path / "cards", cards).env}
    install_bundle(tmp_path / "core.zip")
    servers = [{"name": name, "devices": [{}], "executable": "/bin/true"} for name in ("a-1", "b-1")]
    settings = {"runtime": "process", "state_dir": str(tmp_path / "state")}
    request = {"op": "converge", "check": True, "settings": settings, "args": {"owner": "prod", "instances": servers}}
    done = subprocess.run(
        [sys.executable, tmp_path / "core.zip"],
        input=json.dumps(request),
        env=env,
        text=True,
        capture_output=True,
        check=True,
    )
    first, second = json.loads(done.stdout)["instances"]
    assert first["cards"] == ["GPU-desktop"]
    assert "20000 MiB of GPU-full is held by" in second["error"]
    assert f"(pid {os.getpid()})" in second["error"]
