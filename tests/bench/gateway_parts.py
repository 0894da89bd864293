"""What the gateway's benchmarks share: programs on loopback, a gateway before a stub, and wrk."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.lab.gateways import keys, token_of
from tests.lab.node import LocalNode, eventually
from tests.lab.paths import LabError
from tests.lab.ports import free_port
from tests.lab.site import Site
from tests.lab.traffic import connect, request

TOKEN = token_of("bench")
# With every limit, so that each is checked, and so high that none is reached.
KEYS = keys(bench={"models": ["m"], "requests_per_minute": 10**6, "concurrent": 1000}, other={})
USAGE = {"prompt_tokens": 200, "completion_tokens": 100, "total_tokens": 300}
ANSWER = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "created": 1,
    "model": "m",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "word " * 100}, "finish_reason": "stop"}],
    "usage": USAGE,
}
MODELS = {"object": "list", "data": [{"id": "m", "object": "model"}]}
_SCRIPT = """
local count = 0
function request()
  count = count + 1
  local headers = {["Authorization"] = "Bearer " .. os.getenv("TOKEN"), ["Content-Type"] = "application/json"}
  return wrk.format("POST", "/v1/chat/completions", headers, (os.getenv("BODY"):gsub("NUMBER", count)))
end
function done(all, latency)
  local it = all.errors
  print(('{"requests":%d,"a_second":%f,"median_ms":%f,"p99_ms":%f,"failed":%d}'):format(
    all.requests, 1e6 * all.requests / all.duration, latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    it.connect + it.read + it.write + it.status + it.timeout))
end
"""


def chat(text="Question NUMBER: " + "word " * 100, **more):
    messages = [{"role": "system", "content": "word " * 100}, {"role": "user", "content": text}]
    return {"messages": messages, "model": "m", **more}


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not found:
        raise LabError(f"This benchmark needs {name}. Install the system's package of that name.")
    return found


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="gpufleet-bench-") as folder:
        yield Path(folder)


def answers(port, token=TOKEN):
    with contextlib.suppress(OSError), contextlib.closing(connect(port)) as link:
        return request(link, "/v1/models", token=token)[0] == 200


@contextlib.contextmanager
def running(folder, port, *argv, token=TOKEN, **env):
    log = folder / f"{port}.log"
    with log.open("w") as file:
        options = {"cwd": folder, "env": {**os.environ, **env}, "stdout": file, "stderr": file}
        child = subprocess.Popen(list(map(str, argv)), start_new_session=True, **options)
    try:
        eventually(lambda: child.poll() is not None or answers(port, token), 600)
        if child.returncode is not None:
            raise LabError(f"{argv[0]} did not start: {log.read_text()[-2000:]}")
        yield port
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def plain_haproxy(folder, *lines):
    port = free_port()
    head = ["global", "nbthread 1", "listen plain", "mode http", f"bind 127.0.0.1:{port}"]
    head += [f"timeout {it} 600s" for it in ("connect", "client", "server")]
    (folder / f"{port}.cfg").write_text("\n".join([*head, *lines, ""]))
    return running(folder, port, program("haproxy"), "-f", f"{port}.cfg")


@contextlib.contextmanager
def gateway_before(folder, *ports):
    """Gives the node, with the gateway's `port`."""
    node = LocalNode(Site(folder))
    node.port = free_port()
    stub = {"node": "gpu1", "address": "127.0.0.1", "engine": "vllm", "models": ["m"]}
    routes = [{**stub, "name": f"stub-{at}", "port": port} for at, port in enumerate(ports, 1)]
    try:
        answer = node.ask("gateway", {"owner": "prod", "port": node.port, "keys": KEYS, "routes": routes})
        assert answer["errors"] == [], answer["errors"]
        yield node
    finally:
        node.ask("gateway", {"owner": "prod", "state": "absent"})


def wrk(folder, port, connections, seconds, token=TOKEN):
    """Each request is a new conversation."""
    (folder / "wrk.lua").write_text(_SCRIPT)
    argv = [program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", "-s", folder / "wrk.lua"]
    env = {"TOKEN": token, "BODY": json.dumps(chat())}
    out = subprocess.run([*argv, f"http://127.0.0.1:{port}"], env=env, check=True, capture_output=True, text=True)
    result = json.loads(out.stdout.splitlines()[-1])
    assert result["requests"], out.stdout
    assert not result["failed"], out.stdout
    return result


def verdict(*checks):
    """Prints each (text, whether the target is met), and gives the exit status."""
    for text, met in checks:
        print(f"{text}: {'met' if met else 'MISSED'}")
    return int(not all(met for _, met in checks))
