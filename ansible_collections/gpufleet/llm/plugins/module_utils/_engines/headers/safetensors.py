"""The header of a safetensors file."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from .gguf import MOST_HEADER_BYTES, Tensor
from .values import Values, count, json_mapping

_NOT_LOADED = (".attn.bias", ".attn.masked_bias", ".position_ids")  # buffers that old checkpoints carry


def read_tensors(read: Callable[[int], bytes]) -> list[Tensor]:
    """At their size once loaded: every engine takes 32-bit matrices down to 16, and Ollama takes vectors up to 32."""
    length = int.from_bytes(read(8), "little")
    if not 2 <= length <= MOST_HEADER_BYTES:
        raise GpufleetError(
            f"it is no safetensors file, or its header is over the limit of {MOST_HEADER_BYTES // MIB} MiB. "
            "If it is a Git LFS pointer, run git lfs pull."
        )
    tensors = []
    for name, described in json_mapping(read(length), "its header").items():
        if name == "__metadata__" or name.endswith(_NOT_LOADED):
            continue
        entry = Values(described)
        dimensions = tuple(count(it, "shape") for it in entry.items("shape")[:8])
        offsets = [count(it, "data_offsets") for it in entry.items("data_offsets")]
        if len(offsets) != 2 or offsets[0] > offsets[1]:
            raise GpufleetError("its header is damaged: a tensor has no place in the file.")
        floating = entry.get("dtype") in ("F64", "F32", "F16", "BF16")
        size = math.prod(dimensions) * (2 if len(dimensions) > 1 else 4) if floating else offsets[1] - offsets[0]
        tensors.append(Tensor(name, dimensions, size))
    return tensors
