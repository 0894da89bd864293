"""The estimate from a configuration alone, against the model that transformers builds of it.

python -m tests.bench.dimensions FOLDER, with NAME_config.json and perhaps NAME_hf_quant_config.json for each model.
"""

import fnmatch
import json
import math
import re
import subprocess
import sys
from pathlib import Path

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from tests.lab.dimensions import estimated, is_right
from tests.lab.peers import installed_vllm

BITS = {"NVFP4": 4.5, "MXFP4": 4.25, "MXFP8": 8.25, "FP8": 8, "COMPRESSED": 4.5}
NEVER_QUANTISED = re.compile(r"embed|norm|conv|bias|vis|project|\.gate$|router")
# transformers' name, and that in published files.
ALIASES = [
    (".mlp.", ".block_sparse_moe."),
    ("model.layers", "backbone.layers"),
    ("model.language_model", "language_model.model"),
    (".experts.gate_up_proj", ".experts"),
    (".experts.down_proj", ".experts"),
    (".experts", ".experts.w1"),
    ("shared_experts.gate_up_proj", "shared_experts.up_proj"),
]


def bits_of(method):
    return next((bits for word, bits in BITS.items() if word in str(method).upper()), 16)


def regex_of(name):
    return (
        name[3:] if name.startswith("re:") else f"(.*\\.)?({fnmatch.translate(name)}|{fnmatch.translate(name + '.*')})"
    )


def weights_gb(tensors, files):
    config = files["config.json"]
    scheme = files.get("hf_quant_config.json", {}).get("quantization") or config.get("quantization_config")
    scheme = scheme or config.get("text_config", {}).get("quantization_config", {})
    left_out = scheme.get("exclude_modules") or scheme.get("ignore") or scheme.get("modules_to_not_convert") or []
    is_left_out = re.compile("|".join(map(regex_of, ["lm_head", *left_out]))).match
    named = {re.sub(r"experts\.\d+\.", "experts.", k): v for k, v in scheme.get("quantized_layers", {}).items()}

    def bits(name):
        names = {name}
        for ours, theirs in ALIASES:
            names |= {it.replace(ours, theirs) for it in names}
        if own := [named[it]["quant_algo"] for it in names if it in named]:
            return bits_of(own[0])
        whole = NEVER_QUANTISED.search(name) or any(map(is_left_out, names))
        return 16 if whole else bits_of(scheme.get("quant_algo") or scheme.get("quant_method"))

    sizes = (
        math.prod(it) * (bits(name.removesuffix(".weight")) if len(it) > 1 else 16) for name, it in tensors.items()
    )
    return sum(sizes) / 8e9


def main(folder):
    models = {}
    for path in sorted(Path(folder).glob("*_config.json")):
        name, file = re.fullmatch(r"(.*?)_((?:hf_quant_)?config.json)", path.name).groups()
        models.setdefault(name, {})[file] = json.loads(path.read_text())
    argv = [installed_vllm().with_name("python"), "-P", Path(__file__).with_name("built_models.py")]
    configs = json.dumps({name: it["config.json"] for name, it in models.items()})
    built = json.loads(subprocess.run(argv, input=configs, stdout=subprocess.PIPE, text=True, check=True).stdout)
    built, right = {name: it for name, it in built.items() if it}, 0
    for name, it in built.items():
        expected = {"weights_gb": weights_gb(it["tensors"], models[name]), "kv_kib_per_token": it["cache"] / 1024}
        try:
            found = estimated(models[name])
        except GpufleetError as error:
            print(f"{name}: {error}")
            continue
        if is_right(found, expected):
            right += 1
        else:
            print(f"{name}: {found}, and not {expected}")
    print(f"{right} of {len(built)} are right; transformers does not know {len(models) - len(built)} more.")


if __name__ == "__main__":
    main(*sys.argv[1:])
