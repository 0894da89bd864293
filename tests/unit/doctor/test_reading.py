import json
import random
import tracemalloc
from itertools import chain, repeat

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.condense import BLOCK, condense
from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.diagnose import diagnose

from .logs import CPU, CUDA, LAUNCH, config, listening, offloaded, read, say, weights

LINES = [
    *(config(CUDA_VISIBLE_DEVICES="-1"), listening("0.13.1"), CPU),
    *(config(), listening("0.24.0"), CUDA),
    *(LAUNCH, offloaded(29), weights("CUDA0")),
    *(LAUNCH, offloaded(20), weights("CUDA0"), weights("CPU_Mapped")),
]
TEXT = "\n".join(LINES)
WRAPPINGS = {
    "journal short": "Mar 01 08:15:42 box ollama[77]: {}".format,
    "journal in another language": "3月 01 08:15:42 box ollama[77]: {}".format,
    "journal short-iso": "2026-03-01T08:15:42+0100 box ollama[77]: {}".format,
    "journal short-monotonic": "[  812.001122] box ollama[77]: {}".format,
    "journal verbose": "Sun 2026-03-01 [s=1]\n    _PID=77\n    MESSAGE={}".format,
    "journal json": lambda line: json.dumps({"_PID": "77", "MESSAGE": line, "PRIORITY": "6"}),
    "journal json-pretty": lambda line: json.dumps({"MESSAGE": line}, indent=8, separators=(",", " : ")),
    "docker timestamps": "2026-03-01T07:15:42.117000000Z {}".format,
    "docker json-file": lambda line: json.dumps({"log": line + "\n", "stream": "stderr", "time": "2026"}),
    "cri": "2026-03-01T07:15:42.117Z stderr F {}".format,
    "compose in colour": "\x1b[36mollama-1  | \x1b[0m2026-03-01T07:15:42.1Z {}".format,
    "colour inside": lambda line: line.replace("=", "\x1b[2m=\x1b[0m"),
    "crlf": "{}\r".format,
    "quoted": "> {}".format,
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_wrapped_log_reads_like_a_bare_one(wrapping):
    assert read(*map(WRAPPINGS[wrapping], LINES)) == read(*LINES)


@pytest.mark.parametrize("log", [TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), "\ufeff" + TEXT, LINES])
def test_a_log_may_be_bytes_or_lines(log):
    assert diagnose({"log": log}) == read(*LINES)


def test_only_the_latest_start_and_load_count():
    got = read(*LINES)
    assert (got.backend, got.version) == ("partial", "0.24.0")
    assert [(gpu.name, gpu.library, gpu.memory_mib) for gpu in got.gpus] == [("NVIDIA L4", "cuda", 23040)]
    assert read(*LINES, LAUNCH, offloaded(29)).backend == "gpu"


@pytest.mark.parametrize("opening", [config(), listening("0.24.0"), say("discovering available GPUs...")])
def test_a_start_that_has_not_yet_looked_is_unknown(opening):
    assert read(listening("0.24.0"), say("discovering available GPUs..."), CUDA, opening).backend == "unknown"


def test_discovery_runners_do_not_hide_the_latest_load():
    probes = [say("starting runner", 'cmd="/bin/ollama runner --ollama-engine --port 5"')] * 200
    assert read(*LINES, *probes).backend == "partial"


def test_a_log_that_lost_its_newlines_is_read():
    assert read(" ".join([listening("0.9.0"), CUDA, listening("0.9.0"), CPU])).backend == "cpu"


def test_a_log_quoted_in_a_prompt_is_not_the_servers():
    prompt = say("chat request", "prompt=" + json.dumps(f"why? {listening('0.1.40')} {CPU}"), "DEBUG")
    got = read(listening("0.24.0"), CUDA, prompt)
    assert (got.backend, got.version) == ("gpu", "0.24.0")


@pytest.mark.parametrize("size", [1, 7, 4096])
def test_condensing_does_not_depend_on_the_chunks_and_can_be_repeated(size):
    data = TEXT.encode()
    kept = condense(data[at : at + size] for at in range(0, len(data), size))
    assert kept == condense([data]) == condense([kept.encode()])
    assert diagnose({"log": kept}) == read(*LINES)


@pytest.mark.parametrize("short_by", [0, 30, 90])
def test_a_line_across_two_blocks_is_read(short_by):
    assert read("x" * (BLOCK - short_by), CUDA).gpus == read(CUDA).gpus


def test_a_proxys_password_is_not_kept():
    assert "hunter2" not in condense([config(HTTPS_PROXY="http://me:hunter2@proxy:3128").encode()])


@pytest.mark.parametrize(
    "filler",
    [b'[GIN] 200 | GET "/"\n' * 50_000, b"x" * BLOCK, random.Random(1).randbytes(BLOCK)],
    ids=["requests", "one line", "noise"],
)
def test_memory_does_not_grow_with_the_log(filler):
    def peak(blocks):
        tracemalloc.start()
        try:
            assert condense(chain([TEXT.encode(), b"\n"], repeat(filler, blocks))) == condense([TEXT.encode()])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(12) < peak(5) + 2 * BLOCK


def test_a_flood_of_known_messages_keeps_few():
    loss = "cuda driver library failed to get device context 800\n"
    kept = condense([f"{CUDA}\n{loss * 50_000}".encode()])
    assert len(kept) < 1000
    assert read(kept).cause == "access_revoked"
