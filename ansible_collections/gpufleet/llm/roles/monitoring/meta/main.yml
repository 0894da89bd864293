---
# Written by scripts/role_files.py.
galaxy_info:
  author: The gpufleet developers
  description: Give Prometheus a fleet's metrics, alert rules and dashboard
  license: GPL-3.0-or-later
  min_ansible_version: '2.19'
dependencies: []
