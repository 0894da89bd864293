"""What a test can give the guest: stand-in cards, NVIDIA's container hook, an image registry."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .cards import AmdCard, Card, HygonCard, NvidiaCard, build_cards
from .cards_nvidia import mig_minors
from .guest_disk import OLLAMA_VERSION
from .guest_ssh import Guest

OLLAMA_IMAGE = f"ollama/ollama:{OLLAMA_VERSION}"
BUSYBOX_IMAGE = "busybox:latest"
_KEPT_CARDS = "/var/lib/lab-cards"
_HOOK = "/usr/local/bin/nvidia-container-runtime-hook"


def set_cards(guest: Guest, cards: Sequence[Card], now: bool = True) -> None:
    """Give the guest these cards, enumerated in this order, at once or only from its next boot."""
    guest.run(["rm", "-rf", _KEPT_CARDS])
    if cards:
        with tempfile.TemporaryDirectory() as folder:
            machine = build_cards(Path(folder, "cards"), cards)
            (machine.root / "make-nodes").write_text("\n".join(dict.fromkeys(_node_commands(machine.cards))) + "\n")
            guest.put(machine.root, _KEPT_CARDS)
        guest.run(["chmod", "-R", "a+rX", _KEPT_CARDS])
    if now:
        guest.run("lab-cards")


def _node_commands(cards: Sequence[Card]) -> Iterator[str]:
    # No driver is behind these numbers: opening a node gives ENXIO if it is allowed, and EPERM if a cgroup forbids it.
    yield 'node() { mkdir -p "${1%/*}"; mknod -m "$4" "$1" c "$2" "$3"; chgrp "${5:-root}" "$1"; }'
    for card in cards:
        if isinstance(card, NvidiaCard):
            yield "node /dev/nvidiactl 195 255 666"
            yield "node /dev/nvidia-uvm 508 0 666"
            yield "node /dev/nvidia-uvm-tools 508 1 666"
            yield f"node /dev/nvidia{card.minor} 195 {card.minor} 666"
            for _, minor in mig_minors(card):
                yield f"node /dev/nvidia-caps/nvidia-cap{minor} 507 {minor} 444"
        if isinstance(card, AmdCard):
            render, primary = card.render_minor, card.render_minor - 128
            yield "node /dev/kfd 506 0 660 render"
            yield f"node /dev/dri/card{primary} 226 {primary} 660 video"
            for minor in range(render, render + max(card.partitions, 1)):
                yield f"node /dev/dri/renderD{minor} 226 {minor} 660 render"
            yield "mkdir -p /dev/dri/by-path"
            yield f"ln -s ../card{primary} /dev/dri/by-path/pci-{card.address}-card"
            yield f"ln -s ../renderD{render} /dev/dri/by-path/pci-{card.address}-render"
        if isinstance(card, HygonCard):
            yield "node /dev/mkfd 505 0 660 video"


def set_nvidia_hook(guest: Guest, installed: bool) -> None:
    """Whether Docker accepts GPU requests. It looks for the hook as it starts, so a change restarts it."""
    if (guest.run(["test", "-e", _HOOK], check=False).returncode == 0) == installed:
        return
    if installed:
        guest.run(f"cat >{_HOOK} && chmod 755 {_HOOK}", input="#!/bin/sh\nexec cat >/dev/null\n")
    else:
        guest.run(["rm", _HOOK])
    guest.run("systemctl reset-failed docker; systemctl restart docker")


def start_registry(guest: Guest, credentials: tuple[str, str] | None = None) -> str:
    """Serve images on the guest's loopback until it reboots, and return the address.

    There is an open registry and one that wants (user, password). They share their images.
    """
    port = 5001 if credentials else 5000
    unit, address = f"lab-registry-{port}", f"127.0.0.1:{port}"
    settings = [f"REGISTRY_HTTP_ADDR={address}"]
    if credentials:
        guest.run(["htpasswd", "-Bic", "/run/lab-registry.htpasswd", credentials[0]], input=credentials[1])
        settings += ["REGISTRY_AUTH_HTPASSWD_REALM=lab", "REGISTRY_AUTH_HTPASSWD_PATH=/run/lab-registry.htpasswd"]
    config = "{version: 0.1, storage: {filesystem: {rootdirectory: /var/lib/lab-registry}}}"
    guest.run(
        f"systemctl is-active -q {unit} || {{ cat >/run/{unit}.yml; systemd-run -q --collect -u {unit} "
        f"-E {' -E '.join(settings)} docker-registry serve /run/{unit}.yml; }}",
        input=config,
    )
    guest.run(f"curl -sS --retry 60 --retry-connrefused --retry-delay 1 -o /dev/null http://{address}/v2/")
    return address
