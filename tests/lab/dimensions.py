"""What the estimate makes of a model folder with no weights in it."""

import json
import tempfile
from pathlib import Path

from ansible_collections.gpufleet.llm.plugins.filter.estimate_memory import estimate_memory


def estimated(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_text(json.dumps(content))
        short, long = (estimate_memory(folder, context, engine="vllm") for context in (32768, 65536))
    return {
        "weights_gb": short["weights_mib"] * 2**20 / 1e9,
        "kv_kib_per_token": (long["kv_cache_mib"] - short["kv_cache_mib"]) / 32,
        "warnings": short["warnings"],
    }


def is_right(found, expected):
    return all(0.98 * figure <= found[name] <= 1.1 * figure for name, figure in expected.items())
