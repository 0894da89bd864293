"""LoRA adapters, as PEFT saves them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ..._model.errors import GpufleetError

ADAPTER_CONFIG = "adapter_config.json"
USUAL_RANK = 16  # vLLM's limit, unless it is given one
MOST_SLOTS = 8  # adapters on a card at once; SGLang's default
RANK_FLAG = "--max-lora-rank"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")  # best first


def adapter_files(names: Collection[str]) -> list[str]:
    """None of a trainer's checkpoints and optimizer states. Empty where there is no adapter."""
    weights = [name for name in _WEIGHTS if name in names][:1]
    if not weights or ADAPTER_CONFIG not in names:
        return []
    return [ADAPTER_CONFIG, *weights, *(name for name in ("added_tokens.json",) if name in names)]


def pick_adapter(names: Collection[str], source: str) -> list[str]:
    if picked := adapter_files(names):
        return picked
    raise GpufleetError(
        f"{source} has no {ADAPTER_CONFIG} with {_WEIGHTS[0]}. With base, `from` is a LoRA adapter as PEFT saves it."
    )


def rank_of(config: Mapping[str, Any]) -> int:
    """The highest of any of its modules."""
    if config.get("peft_type", "LORA") != "LORA":
        raise GpufleetError(f"its {ADAPTER_CONFIG} is not of a LoRA adapter. Merge it into its base, and serve that.")
    pattern = config.get("rank_pattern")
    ranks: list[Any] = [config.get("r"), *(pattern.values() if isinstance(pattern, dict) else ())]
    if not all(isinstance(rank, int) and rank > 0 for rank in ranks):
        raise GpufleetError(f"its {ADAPTER_CONFIG} gives no rank as r. Save the adapter again with PEFT.")
    return int(max(ranks))
