"""The context that Ollama takes by default."""

from __future__ import annotations

# Each from so many GiB of GPU memory (server/routes.go).
CONTEXTS = ((47, 262144), (23, 32768), (0, 4096))
