"""The memory estimate against the buffers that real llama-server logs: python -m tests.bench.llama_server [MODEL...]"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from ansible_collections.gpufleet.llm.plugins.module_utils._engines.llama_server import llama_server_use
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.memory_use import ServingLoad
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.header_files import shape_of_path
from tests.bench.estimate import BLANK, DIMENSIONS
from tests.lab.paths import LabError
from tests.lab.ports import free_port
from tests.lab.programs import installed_llama_server
from tests.lab.sized_models import blank

LATENT = {"attention.q_lora_rank": 0, "attention.key_length": 576, "attention.value_length": 512}
LATENT |= {"expert_feed_forward_length": 1408, "expert_shared_count": 0}
# By name, the architecture and further metadata. llama.cpp wants other tensors for gpt-oss than a blank file has.
MODELS = {name: (name, {}) for name in BLANK if name != "gptoss"}
MODELS |= {
    "deepseek2": ("deepseek2", LATENT),
    "mistral": ("llama", {"attention.sliding_window": 4096}),
}
# Context, parallel, cache type, flash attention, batch.
LOADS = (
    (2048, 1, "f16", None, 512),
    (32768, 1, "f16", None, 512),
    (8192, 2, "q8_0", True, 512),
    (8192, 1, "f16", False, 512),
    (32768, 1, "f16", None, 2048),
)


def blank_model(folder, name):
    architecture, more = MODELS[name]
    dimensions, metadata = BLANK[architecture]
    sizes = dict(zip(DIMENSIONS, dimensions, strict=True))
    return blank(folder / f"{name}.gguf", architecture, **sizes, **metadata | more)


def logged_mib(model, context, parallel, cache_type, flash, batch):
    """The weights, the cache and the compute buffer."""
    flags = {"-m": model, "--port": free_port(), "-lv": 4, "-fit": "off", "-c": context * parallel, "-np": parallel}
    flags |= {"-fa": {None: "auto", True: "on", False: "off"}[flash], "-ctk": cache_type, "-ctv": cache_type}
    flags |= {"-b": batch, "-ub": batch}
    command = [
        installed_llama_server(),
        "--no-warmup",
        "--no-repack",
        *(str(it) for pair in flags.items() for it in pair),
    ]
    found, lines = Counter(), []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace") as it:
        for line in it.stdout:
            lines.append(line)
            if size := re.search(r"(\w+) +buffer size = +([\d.]+) MiB", line):
                found[size[1]] += float(size[2])
            if "compute" in found:
                it.kill()
                return found["model"], found["KV"], found["compute"]
    raise LabError(f"llama-server did not load {model}: {''.join(lines[-12:])}")


def estimated_mib(model, context, parallel, cache_type, flash, batch):
    """The same three, with the input table, which a card would not hold."""
    shape = shape_of_path(model)
    use = llama_server_use(shape, ServingLoad(context, parallel, cache_type, flash, 1), batch=batch)
    return tuple(it / 2**20 for it in (use.weights + (0 if shape.tied else shape.input_bytes), use.cache, use.working))


def main(names):
    ratios = []
    print("model      weights, cache, compute: logged | estimated | ratio of the sums, load")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            model = blank_model(Path(folder), name)
            for load in LOADS:
                logged, estimated = logged_mib(model, *load), estimated_mib(model, *load)
                ratios.append(sum(estimated) / sum(logged))
                figures = " | ".join(" ".join(f"{it:7.1f}" for it in part) for part in (logged, estimated))
                print(f"{name:10} {figures} | {ratios[-1]:5.3f} {load}", flush=True)
    print(f"{len(ratios)} loads, from {min(ratios):.3f} to {max(ratios):.3f}")
    return 0 if 0.999 <= min(ratios) <= max(ratios) <= 1.15 else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODELS))
