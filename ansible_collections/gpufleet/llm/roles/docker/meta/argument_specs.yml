---
# Written by scripts/role_files.py.
argument_specs:
  main:
    short_description: Set up Docker and its Python SDK
    options:
      docker_source:
        description: Whose packages of the engine to install, where there is none.
        type: str
        choices:
          - auto
          - distribution
          - vendor
        default: auto
      docker_daemon:
        description: Keys to merge into /etc/docker/daemon.json.
        type: dict
      docker_users:
        description: Users to add to the group docker, which is as good as root.
        type: list
        elements: raw
      docker_url:
        description: Docker's repositories, or a mirror.
        type: str
        default: https://download.docker.com/linux
      docker_pip_index_url:
        description: A mirror of PyPI, for nodes whose Docker SDK comes from pip.
        type: str
      gpufleet_reboot:
        description: Whether a node may be rebooted when a driver needs it.
        type: bool
        default: false
      gpufleet_reboot_timeout:
        description: Seconds that a node has to come back.
        type: int
        default: 1200
      gpufleet_restart_docker:
        description: Whether Docker may be restarted while containers run.
        type: bool
        default: false
      gpufleet_proxy:
        description: An HTTP proxy for packages, keys, archives and Docker's pulls.
        type: str
        no_log: true
      gpufleet_no_proxy:
        description: Hosts that are reached without it.
        type: list
        elements: raw
      gpufleet_ignore_cards:
        description: Cards to pass over, by PCI address.
        type: list
        elements: raw
      gpufleet_module_key_enrolled:
        no_log: false
        description: Says that Secure Boot trusts the key that DKMS signs with.
        type: bool
        default: false
      gpufleet_epel_url:
        description: EPEL, which has DKMS for the RHEL family.
        type: str
        default: https://dl.fedoraproject.org/pub/epel
      gpufleet_trusted_keys:
        no_log: false
        description: Fingerprints to trust besides the vendors' own.
        type: list
        elements: raw
