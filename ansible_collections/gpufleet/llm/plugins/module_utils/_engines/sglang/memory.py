"""Memory under SGLang."""

from __future__ import annotations

from ..huggingface.memory import HuggingFaceEstimator
from .engine import Sglang


class SglangEstimator(HuggingFaceEstimator):
    engine = Sglang()
    frees_beyond_window = False
    works_within_share = False
