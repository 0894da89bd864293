---
# Written by scripts/role_files.py.
galaxy_info:
  author: The gpufleet developers
  description: Find a node's cards, and apply the roles that it needs
  license: GPL-3.0-or-later
  min_ansible_version: '2.19'
dependencies: []
