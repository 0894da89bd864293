"""Memory under vLLM."""

from __future__ import annotations

from ..huggingface.memory import HuggingFaceEstimator
from .engine import Vllm


class VllmEstimator(HuggingFaceEstimator):
    engine = Vllm()
    frees_beyond_window = True
    works_within_share = True
