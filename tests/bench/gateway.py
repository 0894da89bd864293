"""The gateway's cost against LiteLLM's, in front of one stub: python -m tests.bench.gateway [SECONDS [ROUNDS]]"""

import json
import os
import statistics
import sys
import time
from contextlib import ExitStack

from tests.bench.gateway_parts import (
    ANSWER,
    MODELS,
    TOKEN,
    USAGE,
    gateway_before,
    plain_haproxy,
    running,
    scratch,
    verdict,
    wrk,
)
from tests.lab.peers import installed_litellm
from tests.lab.ports import free_port

CONNECTIONS, TARGET = 32, 50
MASTER_KEY = f"sk-{TOKEN}"
# What LiteLLM would otherwise fetch from its repository.
_REMOTE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


def stub(folder):
    reply = "http-request return status 200 content-type application/json string '{}'"
    lines = [f"{reply.format(json.dumps(MODELS))} if METH_GET", reply.format(json.dumps(ANSWER))]
    return plain_haproxy(folder, "option http-buffer-request", *lines)


def litellm(folder, stub_port, workers):
    model = {"model": "openai/m", "api_base": f"http://127.0.0.1:{stub_port}/v1", "api_key": "none"}
    settings = {
        "model_list": [{"model_name": "m", "litellm_params": model}],
        "general_settings": {"master_key": MASTER_KEY},
        "litellm_settings": {"telemetry": False},
    }
    (folder / "litellm.yaml").write_text(json.dumps(settings))
    env = {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR", **{f"LITELLM_LOCAL_{it}": "True" for it in _REMOTE}}
    port = free_port()
    flags = ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port, "--num_workers", workers]
    return running(folder, port, installed_litellm(), *flags, token=MASTER_KEY, **env)


def measure(seconds, rounds):
    """By name, a run with one connection and one with many for each round."""
    with scratch() as folder, ExitStack() as stack:
        direct = stack.enter_context(stub(folder))
        node = stack.enter_context(gateway_before(folder, direct))
        ways = {"the stub alone": (direct, TOKEN), "gateway": (node.port, TOKEN)}
        for workers in sorted({1, len(os.sched_getaffinity(0))}):
            ways[f"LiteLLM, workers: {workers}"] = (stack.enter_context(litellm(folder, direct, workers)), MASTER_KEY)
        warm_up = {
            name: wrk(folder, port, CONNECTIONS, max(seconds, 10), token) for name, (port, token) in ways.items()
        }
        runs = {name: [] for name in ways}
        for _ in range(rounds):
            for name, (port, token) in ways.items():
                runs[name].append([wrk(folder, port, count, seconds, token) for count in (1, CONNECTIONS)])
                time.sleep(1)  # for the requests that wrk has left behind
        counted = sum(it["tokens_out"] for it in node.ask("usage")["usage"]) // USAGE["completion_tokens"]
    answered = warm_up["gateway"]["requests"] + sum(it["requests"] for pair in runs["gateway"] for it in pair)
    assert counted >= answered, "usage was not recorded"
    return runs


def main(seconds=10, rounds=5):
    runs = measure(seconds, rounds)
    alone, added, rates = [one["median_ms"] for one, _ in runs["the stub alone"]], {}, {}
    for name, pairs in runs.items():
        latencies = [one["median_ms"] - base for (one, _), base in zip(pairs, alone)]
        passed = [many["a_second"] for _, many in pairs]
        added[name], rates[name] = statistics.median(latencies), statistics.median(passed)
        print(
            f"{name}: adds {added[name]:.3f} ms ({min(latencies):.3f} to {max(latencies):.3f}), "
            f"passes {rates[name]:.0f} requests a second ({min(passed):.0f} to {max(passed):.0f})"
        )
    theirs = [name for name in runs if name.startswith("LiteLLM")]
    latency, rate = min(map(added.get, theirs)) / added["gateway"], rates["gateway"] / max(map(rates.get, theirs))
    return verdict(
        (f"LiteLLM at its best adds {latency:.1f} times the latency; target {TARGET}", latency > TARGET),
        (f"The gateway passes {rate:.1f} times its requests; target {TARGET}", rate >= TARGET),
    )


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
