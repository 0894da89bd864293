name: gpufleet-ssh
description: A fleet over several SSH nodes
runtime:
  name: python
  options:
    virtualenv: ../../../.venv # any environment that has gpufleet and pip
