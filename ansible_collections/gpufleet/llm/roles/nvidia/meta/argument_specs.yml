---
# Written by scripts/role_files.py.
argument_specs:
  main:
    short_description: Set up NVIDIA's driver and container toolkit
    options:
      nvidia_branch:
        description: Pins the driver's branch, such as 580; replaces a working driver.
        type: int
      nvidia_modules:
        description: Pins the kind of kernel modules.
        type: str
        choices:
          - auto
          - open
          - proprietary
        default: auto
      nvidia_source:
        description: Whose packages of the driver to install.
        type: str
        choices:
          - auto
          - distribution
          - vendor
        default: auto
      nvidia_hold:
        description: Whether the driver's packages are held at their version.
        type: bool
        default: true
      nvidia_persistence:
        description: Whether to run the persistence daemon.
        type: bool
        default: true
      nvidia_fabric_manager:
        description: Whether to run the fabric manager; default on NVSwitch machines.
        type: bool
      nvidia_container_toolkit:
        description: Whether to set up the container toolkit, CDI and Docker's runtime.
        type: bool
        default: true
      nvidia_url:
        description: NVIDIA's repositories, or a mirror.
        type: str
        default: https://developer.download.nvidia.com/compute/cuda/repos
      nvidia_toolkit_url:
        description: The toolkit's repository, or a mirror.
        type: str
        default: https://nvidia.github.io/libnvidia-container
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
