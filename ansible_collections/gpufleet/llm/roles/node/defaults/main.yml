---
# Written by scripts/role_files.py.
{}
