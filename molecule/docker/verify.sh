dpkg-query --status docker.io python3-docker | grep -c 'install ok installed' | grep -x 2
systemctl is-enabled docker
id -nG ops | grep -w docker

# The engine runs on the user's own key, and the file has ours beside the user's.
docker info --format '{{.Labels}}' | grep team=ml
grep '"max-file": "7"' /etc/docker/daemon.json
grep '"max-size": "10m"' /etc/docker/daemon.json

tar -C /usr -c bin/busybox | docker import - lab-busybox
docker run --rm lab-busybox /bin/busybox echo hello | grep hello
