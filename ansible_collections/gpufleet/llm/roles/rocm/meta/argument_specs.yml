---
# Written by scripts/role_files.py.
argument_specs:
  main:
    short_description: Set up AMD's driver and, when asked, ROCm
    options:
      rocm_driver:
        description: Pins the kernel's own driver, or AMD's.
        type: str
        choices:
          - auto
          - kernel
          - dkms
        default: auto
      rocm_driver_version:
        description: The release of AMD's driver, where that is installed.
        type: str
        default: '30.30'
      rocm_user_space:
        description: Whether to install ROCm's runtime and tools on the node itself.
        type: bool
        default: false
      rocm_source:
        description: Whose packages of the user space to install.
        type: str
        choices:
          - auto
          - distribution
          - vendor
        default: auto
      rocm_version:
        description: The release of AMD's user space.
        type: str
        default: '7.2'
      rocm_users:
        description: Users to add to the groups render and video.
        type: list
        elements: raw
      rocm_url:
        description: AMD's repositories, or a mirror.
        type: str
        default: https://repo.radeon.com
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
