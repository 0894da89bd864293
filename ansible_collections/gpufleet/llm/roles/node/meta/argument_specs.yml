---
# Written by scripts/role_files.py.
argument_specs:
  main:
    short_description: Find a node's cards, and apply the roles that it needs
    options:
      node_docker:
        description: Whether to apply docker; default unless gpufleet_runtime names another runtime.
        type: bool
      node_ollama:
        description: Whether to apply ollama; default when docker is not applied.
        type: bool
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
