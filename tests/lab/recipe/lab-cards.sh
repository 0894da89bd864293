#!/bin/sh
# Plug in the stand-in cards that are kept in /var/lib/lab-cards, in place of the present ones. Runs in the guest.
set -eu
kept=/var/lib/lab-cards live=/run/lab-cards
rm -rf "$live" /dev/dri /dev/kfd /dev/mkfd /dev/nvidia*
if [ -L /usr/local/bin/nvidia-smi ]; then rm /usr/local/bin/nvidia-smi; fi
if [ ! -d "$kept" ]; then
    mkdir "$live"
    exec ln -s /sys /proc "$live"
fi
cp -a "$kept" "$live"
if [ -e "$live/bin/nvidia-smi" ]; then
    # Nothing under /run may be executed. The link tells the stand-in from one that a test has installed.
    install "$live/bin/nvidia-smi" /usr/local/lib/lab-nvidia-smi
    ln -sf /usr/local/lib/lab-nvidia-smi /usr/local/bin/nvidia-smi
fi
exec sh -eu "$live/make-nodes"
