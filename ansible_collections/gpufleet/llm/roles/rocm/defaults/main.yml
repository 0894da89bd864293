---
# Written by scripts/role_files.py.
rocm_driver: auto
rocm_driver_version: '30.30'
rocm_user_space: false
rocm_source: auto
rocm_version: '7.2'
rocm_users: []
rocm_url: https://repo.radeon.com
