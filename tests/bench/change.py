"""What a change costs, with real Ollama on this machine: python -m tests.bench.change [downtime | scale]"""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager

from tests.contract import on_cards
from tests.lab.models import smollm_folder, tiny_gguf
from tests.lab.node import LocalNode
from tests.lab.site import BIN, Site, call, environment_of

RUNS = 7
ASK = {"model": "m", "prompt": "Hello", "stream": False, "options": {"num_predict": 1}}


@contextmanager
def workplace():
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder)
        try:
            yield site
        finally:
            site.close()


def answers(url, path="/api/generate", body=ASK):
    try:
        return bool(call(url, path, body))
    except (OSError, json.JSONDecodeError):
        return False


def until(condition):
    while not condition():
        time.sleep(0.005)
    return time.monotonic()


def downtime():
    """From the old server's last answer to the new one's first token, against the engine's start to its first."""
    with workplace() as site:
        node = LocalNode(site)
        sku = {"models": [{"name": "m", "from": str(smollm_folder())}], "require_gpu": False}
        (server,) = node.converge(on_cards(sku, "a"))["instances"]
        url, env, down, cold = server["url"], environment_of(server["pid"]), [], []
        for run in range(RUNS):
            change = threading.Thread(target=node.converge, args=[on_cards(sku, "ba"[run % 2])])
            change.start()
            stopped = until(lambda: not answers(url, "/api/version", None))
            down.append(until(lambda: answers(url)) - stopped)
            change.join()

            began, quiet = time.monotonic(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(
                [BIN / "ollama", "serve"], env={**env, "OLLAMA_HOST": "127.0.0.1:11499"}, **quiet
            ) as bare:
                cold.append(until(lambda: answers("http://127.0.0.1:11499")) - began)
                bare.terminate()
    gap, start = statistics.median(down), statistics.median(cold)
    print(f"downtime {gap:.2f} s, cold start {start:.2f} s: {gap / start:.2f} times")


def deploys(nodes, replicas):
    """Seconds to create everything, and to find nothing to change."""
    with workplace() as site:
        site.hosts = {f"gpu{at}": site.local_host(site.folder / f"state{at}") for at in range(nodes)}
        sku = {"models": [{"name": "m", "from": str(tiny_gguf(site.folder / "m.gguf"))}]}
        instances = {
            name: {"sku": "s", "node": name, "replicas": replicas, "port": f"{20000 + 100 * at}-{20099 + 100 * at}"}
            for at, name in enumerate(site.hosts)
        }
        taken = []
        for _ in range(2):
            began = time.monotonic()
            site.deploy({"name": "bench", "skus": {"s": sku}, "instances": instances})
            taken.append(time.monotonic() - began)
        return taken


def scale():
    for what, small, large in (("nodes", (3, 1), (30, 1)), ("instances a node", (1, 4), (1, 40))):
        for run, few, many in zip(("first deploy", "no change"), deploys(*small), deploys(*large)):
            print(f"ten times the {what}, {run}: {few:.1f} s and {many:.1f} s, {many / few:.1f} times", flush=True)


if __name__ == "__main__":
    {"downtime": downtime, "scale": scale}[[*sys.argv[1:], "downtime"][0]]()
