"""Real engines behind a gateway that the spec declares."""

import contextlib
import os
import signal

from tests.lab.models import smollm_folder
from tests.lab.node import LocalNode
from tests.lab.peers import installed_vllm
from tests.lab.ports import free_port
from tests.lab.real_vllm import ONE_THREAD
from tests.lab.rollouts import deploy
from tests.lab.site import Site, call

# Of its own: vLLM listens only a minute after it has started, and another run could take its port meanwhile.
PORTS = "12500-12999"


def token_of(key):
    return f"token-of-{key}-0123456789"


def keys(**settings):
    return {name: {"token": token_of(name), **it} for name, it in settings.items()}


def ollama_sku(name, path):
    return {"models": [{"name": name, "from": str(path)}], "context": 2048, "require_gpu": False}


def vllm_sku(name, *args):
    """SmolLM2 on one thread."""
    return {
        "engine": "vllm",
        "executable": str(installed_vllm()),
        "models": [{"name": name, "from": str(smollm_folder())}],
        "context": 2048,
        "require_gpu": False,
        "args": ["--enforce-eager", *args],
        "env": ONE_THREAD,
    }


def _keep_ollama_to_one_thread(node):
    """Several spin while they wait for each other, and OpenAI's routes have no option for it."""
    for server in node.servers().values():
        for name in server["models"] if server["engine"] == "ollama" else ():
            model = {"model": name, "from": name, "parameters": {"num_thread": 1}}
            call(server["url"], "/api/create", {**model, "stream": False})


@contextlib.contextmanager
def behind_gateway(folder, instances, **settings):
    """`instances` has a SKU and a number of replicas by name. Gives the node, with the gateway's `url` and `port`."""
    site = Site(folder)
    node = LocalNode(site)
    node.port = free_port()
    node.url = f"http://127.0.0.1:{node.port}"
    spec = {
        "name": "prod",
        "skus": {name: sku for name, (sku, _) in instances.items()},
        "instances": {name: {"sku": name, "replicas": count, "port": PORTS} for name, (_, count) in instances.items()},
        "gateway": {"node": "gpu1", "port": node.port, **settings},
    }
    try:
        rollout = deploy(node, spec)
        assert not rollout.errors, rollout.errors
        _keep_ollama_to_one_thread(node)
        yield node
    finally:
        # By group: vLLM's workers write their names over the environment by which a site finds its processes.
        for pid in node.leftovers():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(os.getpgid(pid), signal.SIGKILL)
        node.ask("gateway", {"owner": "prod", "state": "absent"})
