"""What a node's runtimes can do, so that a plan asks nothing of a node that it would refuse."""

from __future__ import annotations

from dataclasses import dataclass

from .schema import Text, key


@dataclass(frozen=True)
class RuntimeFacts:
    setting: str = key(Text(), "The host's gpufleet_runtime.", "auto")
