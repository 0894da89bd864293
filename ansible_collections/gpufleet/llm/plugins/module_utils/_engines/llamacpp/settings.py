"""What llama-server is told by a SKU, whether by its keys, its `args` or its `env`."""

from __future__ import annotations

from collections.abc import Sequence

from ..._model.server import Sku
from ..flags import flag_value

DEFAULT_CONTEXT = 4096  # its own is all that the model was trained for, which no plan could count on
CONTEXT, PARALLEL = ("--ctx-size", "-c"), ("--parallel", "-np")
LAYERS = ("--n-gpu-layers", "--gpu-layers", "-ngl")
KEY_CACHE, VALUE_CACHE, FLASH = ("--cache-type-k", "-ctk"), ("--cache-type-v", "-ctv"), ("--flash-attn", "-fa")
BATCH = ("--ubatch-size", "-ub")
UNCOUNTED = (
    "--model-draft",
    "--spec-draft-model",
    "-md",
    "-hfd",
    "--swa-full",
    "--mmproj",
    "-mm",
    "--lora",
    "--lora-scaled",
)
# Each keeps some of the model in the node's memory.
OFFLOADS = (("--cpu-moe", "-cmoe"), ("--n-cpu-moe", "-ncmoe"), ("--override-tensor", "-ot"))


def variable_of(flags: Sequence[str]) -> str:
    return "LLAMA_ARG_" + ("UBATCH" if flags == BATCH else flags[0][2:].upper().replace("-", "_"))


def setting(sku: Sku, flags: Sequence[str]) -> str | None:
    """It takes no flag cut short, and of two the last."""
    found = [at for at, it in enumerate(sku.args) if it.replace("_", "-") in flags]
    return flag_value(sku.args[found[-1] :], flags) if found else sku.env.get(variable_of(flags))
