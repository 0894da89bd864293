"""The memory estimate against what real Ollama reports: python -m tests.bench.estimate [MODEL...]

It downloads 3.6 GB once, and needs 8 GB of memory.
"""

import sys
import tempfile
from pathlib import Path

from ansible_collections.gpufleet.llm.plugins.filter.estimate_memory import estimate_memory
from tests.lab.measuring import measuring
from tests.lab.models import smollm_folder
from tests.lab.sized_models import GPT2, GRANITE, MINILM, blank, converted, hub_folder, put_in_store

VERSION = "0.24.0"  # of the lab's Ollama
LONG = (2048, 8192, 32768)
REAL = {
    "smollm2": (smollm_folder, (512, 2048, 8192)),
    "minilm": (lambda: hub_folder(MINILM), (128, 256, 512)),
    "gpt2": (lambda: converted(GPT2), (256, 512, 1024)),
    "granite": (lambda: converted(GRANITE), LONG),
}
# The widths of published models, some with fewer layers or experts, and their further metadata.
DIMENSIONS = ("layers", "width", "heads", "kv_heads", "head", "inner", "vocabulary", "tied")
EXPERTS = {"expert_count": 16, "expert_used_count": 8, "expert_feed_forward_length": 768}
LATENT = {"attention.kv_lora_rank": 512, "attention.key_length_mla": 192, "attention.value_length_mla": 128}
LATENT |= {"rope.dimension_count": 64, "leading_dense_block_count": 4, "rope.scaling.factor": 1.0}
GPT_OSS = {"expert_count": 4, "expert_used_count": 4, "attention.sliding_window": 128}
GPT_OSS |= {"rope.scaling.factor": 32.0, "rope.scaling.original_context_length": 4096}
BLANK = {
    "qwen2": ((24, 896, 14, 2, 64, 4864, 151936, True), {}),
    "llama": ((4, 4096, 32, 8, 128, 14336, 32000, False), {}),
    "gemma2": ((6, 2304, 8, 4, 256, 9216, 32000, True), {"attention.sliding_window": 4096}),
    "qwen3": ((8, 1024, 16, 8, 128, 3072, 151936, True), {}),
    "gemma3": ((18, 640, 4, 1, 256, 2048, 262144, True), {"attention.sliding_window": 512}),
    "qwen3moe": ((4, 2048, 32, 4, 128, 768, 32000, False), EXPERTS),
    "gptoss": ((4, 2880, 64, 8, 64, 2880, 32000, False), GPT_OSS),
    "deepseek2": ((4, 2048, 16, 1, 192, 10944, 32000, False), LATENT),
}
SETTINGS = (
    ({}, {}),
    (
        {"OLLAMA_NUM_PARALLEL": "2", "OLLAMA_KV_CACHE_TYPE": "q8_0", "OLLAMA_FLASH_ATTENTION": "1"},
        {"parallel": 2, "cache_type": "q8_0"},
    ),
    ({"OLLAMA_FLASH_ATTENTION": "0"}, {"flash_attention": False}),
)


def add_model(scales, name):
    """Put a model into the store, and return the file or folder that it came from."""
    if name in BLANK:
        dimensions, metadata = BLANK[name]
        sizes = dict(zip(DIMENSIONS, dimensions, strict=True))
        source = blank(scales.store.parent / f"{name}.gguf", name, **sizes, **metadata)
    else:
        source = REAL[name][0]()
    if source.is_dir():
        scales.create(name, source)
    else:
        put_in_store(scales.store, name, source)
    return source


def main(names):
    ratios = []
    print("model      context  Ollama  estimate  ratio  GPU buffers  settings")
    with tempfile.TemporaryDirectory() as folder:
        for env, options in SETTINGS:
            with measuring(Path(folder), **env) as scales:
                for name in names:
                    if not env:
                        add_model(scales, name)
                    contexts = REAL[name][1] if name in REAL else LONG
                    for context in contexts[1:2] if env else contexts:
                        reported = scales.reported_mib(name, context)
                        found = estimate_memory(name, context, store=str(scales.store), version=VERSION, **options)
                        counted = found["total_mib"] - found["reserve_mib"]
                        ratios.append(counted / reported)
                        figures = f"{reported:7.1f} {counted:9} {ratios[-1]:6.3f} {found['gpu_buffers_mib']:12}"
                        print(f"{name:10} {context:7} {figures}  {options or ''}", flush=True)
    print(f"{len(ratios)} loads, from {min(ratios):.3f} to {max(ratios):.3f}")
    return 0 if 1 <= min(ratios) <= max(ratios) <= 1.1 else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [*REAL, *BLANK]))
