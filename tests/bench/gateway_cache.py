"""Time to the first token of follow-up turns, on real vLLM: python -m tests.bench.gateway_cache [TURNS [ROUNDS]]"""

import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai

from tests.bench.gateway_parts import KEYS, TOKEN, plain_haproxy, running, scratch, verdict
from tests.lab.gateways import behind_gateway, vllm_sku
from tests.lab.peers import installed_vllm_router
from tests.lab.ports import free_port

REPLICAS, CONVERSATIONS, CLIENTS, TARGET = 2, 16, 4, 2
CACHE_BLOCKS, BLOCK_TOKENS = 80, 128  # of each replica
# In words, of which each is one token.
SYSTEM, DOCUMENT, QUESTION, ANSWER = 128, 768, 16, 8
WORDS = "red green house tree water light stone river city bread music paper horse window garden winter"


def words(chance, count):
    return " ".join(chance.choices(WORDS.split(), k=count))


def turn(client, messages):
    """Adds the answer. Gives the seconds to its first token, and its usage."""
    began, first, text = time.monotonic(), None, ""
    options = {"stream_options": {"include_usage": True}, "extra_body": {"min_tokens": ANSWER}, "temperature": 0}
    for chunk in client.chat.completions.create(
        model="m", messages=messages, max_tokens=ANSWER, stream=True, **options
    ):
        if chunk.choices and (piece := chunk.choices[0].delta.content):
            first, text = first or time.monotonic() - began, text + piece
    messages.append({"role": "assistant", "content": text})
    return first, chunk.usage


def converse(port, turns, texts, order):
    """Gives the follow-up turns. `texts` and `order` are seeds, and new texts are in no cache."""
    chance, system = random.Random(texts), {"role": "system", "content": words(random.Random(0), SYSTEM)}
    talks, shuffle, measured = [[system] for _ in range(CONVERSATIONS)], random.Random(order), []
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=TOKEN, max_retries=0)
    with client, ThreadPoolExecutor(CLIENTS) as pool:
        for at in range(turns):
            for messages in talks:
                messages.append({"role": "user", "content": words(chance, QUESTION if at else DOCUMENT)})
            # In a fixed order, taking the replicas in turn would by chance keep each conversation on its own.
            results = list(pool.map(lambda it: turn(client, it), shuffle.sample(talks, len(talks))))
            measured += results if at else []
    return measured


def least_connections(folder, ports):
    servers = (f"server s{it} 127.0.0.1:{it}" for it in ports)
    return plain_haproxy(folder, "balance leastconn", "option http-no-delay", *servers)


def vllm_router(folder, ports):
    port = free_port()
    flags = ["--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    workers = [f"http://127.0.0.1:{it}" for it in ports]
    return running(folder, port, installed_vllm_router(), *flags, "--policy", "cache_aware", "--worker-urls", *workers)


def main(turns=5, rounds=2):
    assert CONVERSATIONS * DOCUMENT > CACHE_BLOCKS * BLOCK_TOKENS, "one replica could cache them all"
    sizes = ("--num-gpu-blocks-override", CACHE_BLOCKS, "--block-size", BLOCK_TOKENS)
    sku = vllm_sku("m", "--enable-prompt-tokens-details", *sizes)
    with scratch() as folder, ExitStack() as stack:
        node = stack.enter_context(behind_gateway(folder, {"chat": (sku, REPLICAS)}, keys=KEYS))
        ports = [it["port"] for it in node.servers().values()]
        ways = {
            "gateway": node.port,
            "least connections": stack.enter_context(least_connections(folder, ports)),
            "vllm-router": stack.enter_context(vllm_router(folder, ports)),
        }
        measured = {name: [] for name in ways}
        for at in range(rounds):
            for name in list(ways)[:: -1 if at % 2 else 1]:
                measured[name] += converse(ways[name], turns, f"{name} {at}", at)
    medians, means = {}, {}
    for name, results in measured.items():
        seconds = [first for first, _ in results]
        medians[name], means[name] = statistics.median(seconds), statistics.mean(seconds)
        cached = sum(it.prompt_tokens_details.cached_tokens for _, it in results)
        print(
            f"{name}: median {medians[name]:.2f} s, mean {means[name]:.2f} s, "
            f"90th percentile {statistics.quantiles(seconds, n=10)[-1]:.2f} s, of {len(seconds)} turns; "
            f"{cached / sum(it.prompt_tokens for _, it in results):.0%} of their tokens were cached"
        )
    median, mean = (it["least connections"] / it["gateway"] for it in (medians, means))
    text = f"Least connections takes {median:.1f} times as long in the median, {mean:.1f} in the mean; target {TARGET}"
    return verdict((text, min(median, mean) >= TARGET))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
