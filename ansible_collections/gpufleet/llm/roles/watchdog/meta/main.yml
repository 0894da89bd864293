---
galaxy_info:
  author: The gpufleet developers
  description: Keep Ollama on the GPU with a systemd timer
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
