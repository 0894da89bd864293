#!/bin/sh
# Load the container images. Runs in the guest, once, while its disk is built.
# usage: images.sh OLLAMA_VERSION
set -eu
root=$(mktemp -d)
chmod 755 "$root"
cd "$root"
mkdir -p usr/bin usr/lib usr/lib64 etc root
mkdir -m 1777 tmp
ln -s usr/bin usr/lib usr/lib64 .
echo 'root:x:0:0:root:/root:/bin/sh' >etc/passwd
echo 'root:x:0:' >etc/group
cp /bin/busybox usr/bin/
chroot . /bin/busybox --install -s /usr/bin
tar -c . | docker import -c 'CMD ["sh"]' - busybox:latest

cp /usr/local/bin/ollama usr/bin/
cp -R /usr/local/lib/ollama /usr/local/lib/libstdc++.so.6 /usr/local/lib/libgcc_s.so.1 usr/lib/
ldd /usr/local/bin/ollama | grep -o '\s/lib[^ ]*' | xargs cp -L --parents -t usr
tar -c . | docker import \
    -c 'ENTRYPOINT ["/bin/ollama"]' -c 'CMD ["serve"]' -c 'EXPOSE 11434' \
    -c 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin OLLAMA_HOST=0.0.0.0:11434' \
    -c 'ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility' \
    - "ollama/ollama:$1"
docker tag "ollama/ollama:$1" "ollama/ollama:$1-rocm"
cd /
rm -r "$root"
