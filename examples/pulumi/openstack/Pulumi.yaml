name: gpufleet-openstack
description: A model on a new OpenStack GPU server
runtime:
  name: python
  options:
    virtualenv: ../../../.venv # any environment that has gpufleet and pip
