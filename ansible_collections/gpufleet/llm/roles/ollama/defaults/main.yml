---
# Written by scripts/role_files.py.
ollama_version: 0.32.15
ollama_url: https://github.com/ollama/ollama/releases/download
