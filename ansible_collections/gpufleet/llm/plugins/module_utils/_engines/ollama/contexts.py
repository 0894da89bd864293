"""The context that Ollama takes by default, and the models that get only one."""

from __future__ import annotations

# Each from so many GiB of GPU memory (server/routes.go).
CONTEXTS = ((47, 262144), (23, 32768), (0, 4096))
# The architectures that serve one request at a time (server/sched.go).
ONE_AT_A_TIME = {
    *("mllama", "qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe", "qwen3next", "lfm2", "lfm2moe"),
    *("nemotron_h", "nemotron_h_moe", "nemotron_h_omni"),
}
