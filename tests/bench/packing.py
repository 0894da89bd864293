"""The planner on the GPU trace: python -m tests.bench.packing [whole | batches | speed] [DRAWS]"""

import multiprocessing
import re
import statistics
import sys
import time
from pathlib import Path

import yaml

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan
from tests import trace


def whole(name, seed):
    return plan(trace.fleet({f"p{at}": pod for at, pod in enumerate(trace.arrivals(name, seed))}), trace.nodes())[
        "placed"
    ]


def batches(name, seed):
    return trace.in_batches(plan, trace.arrivals(name, seed), trace.nodes(), 100)


def allocations(place, draws):
    for name, published in trace.PUBLISHED_BEST.items():
        found = [trace.allocation(place(name, seed), trace.nodes()) for seed in range(draws)]
        print(
            f"{name}: {statistics.mean(found):.2f}% ({min(found):.2f} to {max(found):.2f}); FGD {published}%",
            flush=True,
        )


def seconds(work, runs):
    """Processor time, which other work on the machine hardly changes."""
    taken = []
    for _ in range(runs):
        began = time.process_time()
        work()
        taken.append(time.process_time() - began)
    return statistics.median(taken)


def peak_mib(inputs):
    """How far a process grows while it plans. It is a new one, which has no freed memory to reuse."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_growth_mib, inputs)


def _growth_mib(*inputs):
    def kib(name):
        return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    before = kib("VmRSS")
    plan(*inputs)
    return (kib("VmHWM") - before) / 1024


def speed(runs):
    def sized(times):
        pods = trace.rows("pod_list_default")
        return trace.fleet({f"{pod['name']}-{copy}": pod for copy in range(times) for pod in pods}), trace.nodes(times)

    small = sized(1)
    text = yaml.dump(list(small), Dumper=yaml.CSafeDumper)
    reading, planning = seconds(lambda: yaml.load(text, yaml.CSafeLoader), runs), seconds(lambda: plan(*small), runs)
    print(f"reading {reading:.2f} s, planning {planning:.2f} s: {planning / reading:.2f} times", flush=True)
    large = sized(10)
    longer = seconds(lambda: plan(*large), runs)
    print(f"ten times the size: {longer:.1f} s, {longer / planning:.1f} times as long", flush=True)
    memory, more = peak_mib(small), peak_mib(large)
    print(f"memory: {memory:.0f} MiB and {more:.0f} MiB, {more / memory:.1f} times as much")


if __name__ == "__main__":
    what, count = [*sys.argv[1:], "whole"][0], int([*sys.argv[2:], 3][0])
    speed(count) if what == "speed" else allocations({"whole": whole, "batches": batches}[what], count)
