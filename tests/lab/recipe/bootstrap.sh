#!/bin/sh
# Install Debian and the guest's packages into an archive. Runs as root, on the host.
# usage: bootstrap.sh ARCHIVE [MIRROR]
set -eu
archive=$1
shift
root=$(mktemp -d "$archive.XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

debootstrap --variant=minbase --arch=amd64 bookworm "$root" "$@"

# apt in the chroot must reach the mirror the way the host does.
cp /etc/hosts "$root/etc/hosts"
apt-config dump | grep -i '^Acquire::.*Proxy' >"$root/etc/apt/apt.conf.d/90host" || true
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
chmod 755 "$root/usr/sbin/policy-rc.d"
printf 'force-unsafe-io\npath-exclude /usr/share/doc/*\npath-exclude /usr/share/locale/*\n' \
    >"$root/etc/dpkg/dpkg.cfg.d/lab"

# Only what finds the disk: emulation pays for every byte that it unpacks.
mkdir -p "$root/etc/initramfs-tools/conf.d"
printf 'MODULES=list\nRESUME=none\n' >"$root/etc/initramfs-tools/conf.d/lab"

inside() { chroot "$root" env DEBIAN_FRONTEND=noninteractive LC_ALL=C "$@"; }
inside apt-get update
inside apt-get install -y --no-install-recommends \
    acl apache2-utils busybox-static ca-certificates curl dbus docker-registry docker.io gpg initramfs-tools \
    iproute2 iptables kmod libpam-systemd linux-image-cloud-amd64 nftables openssh-server podman procps python3 \
    python3-apt python3-docker sudo systemd systemd-sysv udev zstd
printf 'virtio_pci\nvirtio_blk\n' >>"$root/etc/initramfs-tools/modules"
inside update-initramfs -u
inside apt-get clean
inside python3 -m compileall -q /usr/lib/python3.11 /usr/lib/python3/dist-packages
rm -f "$root/usr/sbin/policy-rc.d" "$root/etc/apt/apt.conf.d/90host" "$root"/var/lib/apt/lists/*_*

tar -C "$root" --numeric-owner --xattrs -cf "$archive.part" .
mv "$archive.part" "$archive"
