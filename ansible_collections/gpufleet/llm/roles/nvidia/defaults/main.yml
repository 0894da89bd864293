---
# Written by scripts/role_files.py.
nvidia_modules: auto
nvidia_source: auto
nvidia_hold: true
nvidia_persistence: true
nvidia_container_toolkit: true
nvidia_url: https://developer.download.nvidia.com/compute/cuda/repos
nvidia_toolkit_url: https://nvidia.github.io/libnvidia-container
