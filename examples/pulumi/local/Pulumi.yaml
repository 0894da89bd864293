name: gpufleet-local
description: A small model on this machine
runtime:
  name: python
  options:
    virtualenv: ../../../.venv # any environment that has gpufleet and pip
