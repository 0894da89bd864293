"""Plays many histories: python -m tests.sim COUNT [FIRST SEED] [PROCESSES]. Shows each kind of failure, shrunk."""

import gc
import multiprocessing
import os
import sys
import time
import traceback
from collections import defaultdict

from tests.sim.histories import draw, failure_of, kind_of, shrunk


def _play(seed):
    error = failure_of(draw(seed))
    return seed, error and kind_of(error)


def _shown(seed):
    history = shrunk(draw(seed))
    return f"{history}\n{''.join(traceback.format_exception(failure_of(history))[-3:])}"


def main(count, first=0, processes=None):
    began, seeds = time.monotonic(), defaultdict(list)
    gc.freeze()  # collecting less often saves a tenth of the time
    gc.set_threshold(50_000)
    with multiprocessing.get_context("fork").Pool(processes or os.cpu_count()) as pool:
        for done, (seed, kind) in enumerate(pool.imap(_play, range(first, first + count), 10), 1):
            if kind:
                seeds[kind].append(seed)
                print(f"seed {seed}: {kind}", flush=True)
            if done % 1000 == 0:
                print(f"{done} played", flush=True)
        print(f"{count} histories in {time.monotonic() - began:.0f} s; {sum(map(len, seeds.values()))} failed")
        for found, text in zip(seeds.values(), pool.imap(_shown, [it[0] for it in seeds.values()])):
            print(f"\nSeed {found[0]}, and {len(found) - 1} more:\n{text}", flush=True)
    return 1 if seeds else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
