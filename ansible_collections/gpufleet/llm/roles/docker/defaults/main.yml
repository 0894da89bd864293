---
# Written by scripts/role_files.py.
docker_source: auto
docker_daemon: {}
docker_users: []
docker_url: https://download.docker.com/linux
