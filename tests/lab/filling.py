"""Fills a node's disk as a new server starts: python -m tests.lab.filling FOLDER SKU. It mounts that disk."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.contract import on_cards
from tests.lab.node import LocalNode, eventually
from tests.lab.site import Site


def main(folder, sku):
    site = Site(folder)
    site.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", site.state], check=True)
    node = LocalNode(site)
    node.converge(on_cards(sku, "a"))
    before = set(site.state.glob("servers/*/*/*/pid.json"))
    with ThreadPoolExecutor() as pool:
        change = pool.submit(node.refused, on_cards(sku, "b"))
        eventually(lambda: set(site.state.glob("servers/*/*/*/pid.json")) - before)
        subprocess.run(["dd", "if=/dev/zero", f"of={site.state}/filler", "bs=1M"], capture_output=True)
        error = change.result()
    assert "No space left" in error, error
    assert "the previous server is running" in error, error
    assert node.answer(node.servers()["chat-1"])
    (site.state / "filler").unlink()
    assert node.answer(node.converge(on_cards(sku, "b"))["instances"][0])


main(sys.argv[1], json.loads(sys.argv[2]))
