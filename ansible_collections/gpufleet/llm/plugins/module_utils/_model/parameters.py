"""An Ollama model's own options, after api/types.go at 0.32.15. Ollama itself would store any name and value."""

from __future__ import annotations

from dataclasses import dataclass

from .kinds import Verbatim
from .schema import Flag, Integer, ListOf, Number, key

_MOST = 2**31 - 1
_SHARE, _PENALTY = Number(0, 1), Number(-100, 100)


@dataclass(frozen=True)
class Parameters:
    num_ctx: int | None = key(Integer(1, 10**8), "Context length in tokens; it overrides the SKU's.")
    num_batch: int | None = key(Integer(1, 10**6), "Tokens of a prompt that are computed at once.")
    num_gpu: int | None = key(Integer(-1, _MOST), "Layers to put on the GPU.")
    main_gpu: int | None = key(Integer(0, _MOST), "Which of the server's cards to use.")
    num_thread: int | None = key(Integer(0, _MOST), "Threads on the CPU.")
    use_mmap: bool | None = key(Flag(), "Map the weights into memory.")
    draft_num_predict: int | None = key(Integer(0, _MOST), "Tokens to draft in speculative decoding.")
    num_keep: int | None = key(Integer(-1, _MOST), "Tokens to keep from the start when the context is full.")
    num_predict: int | None = key(Integer(-2, _MOST), "The most tokens in an answer.")
    seed: int | None = key(Integer(-1, 2**32 - 1), "Makes sampling repeatable.")
    temperature: float | None = key(Number(0, 100), "Higher is more random.")
    top_k: int | None = key(Integer(0, _MOST), "Sample among so many tokens.")
    top_p: float | None = key(_SHARE, "Sample among the tokens that make up this probability.")
    min_p: float | None = key(_SHARE, "The least probability of a token, as a share of the best one's.")
    typical_p: float | None = key(_SHARE, "For locally typical sampling.")
    repeat_last_n: int | None = key(Integer(-1, _MOST), "How far back the penalties look.")
    repeat_penalty: float | None = key(_PENALTY, "Against repetition.")
    presence_penalty: float | None = key(_PENALTY, "Against tokens that have occurred.")
    frequency_penalty: float | None = key(_PENALTY, "Against tokens by how often they have occurred.")
    stop: tuple[str, ...] | None = key(ListOf(Verbatim()), "Texts that end an answer, in place of the model's own.")
