"""OpenStackNode's own arguments."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._model.kinds import Network, Size
from ansible_collections.gpufleet.llm.plugins.module_utils._model.requests import PortRange, Ports
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import (
    REQUIRED,
    Choice,
    Faults,
    Flag,
    InvalidError,
    ListOf,
    Text,
    describe,
    key,
)
from ansible_collections.gpufleet.llm.plugins.plugin_utils._cloud.flavor_choice import FlavorRequest

GIB = 1024


class VolumeSize(Size):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        mib = super().read(value, path, faults)
        if mib % GIB:
            raise InvalidError(f'expected whole gibibytes with their unit, such as "200GiB", got {describe(value)}.')
        return mib


class PublicKey(Text):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        # A fault never repeats it: it may be the private key.
        text = Text().read(value, path, faults).lstrip("\ufeff")
        if not text.startswith(("ssh-", "ecdsa-", "sk-")) or "\n" in text:
            raise InvalidError("expected the one line of a public key, as in ~/.ssh/id_ed25519.pub.")
        return text


@dataclass(frozen=True)
class Wishes(FlavorRequest):
    """What is chosen from the cloud's catalogue, or counted against its quota."""

    cloud: str | None = key(
        Text(), "The entry of clouds.yaml; default openstack:cloud, OS_CLOUD, or the OS_ variables."
    )
    region: str | None = key(Text(), "The region; default the cloud's.")
    zone: str | None = key(Text(), "The availability zone; default the cloud's.")
    image: str | None = key(Text(), "An image's id or name; default the best with a driver, or a plain one.")
    user: str | None = key(Text(), "The SSH user; default the image's.")
    boot_size: int = key(VolumeSize(), "The boot volume's size; the image's minimum if that is more.", 80 * GIB)
    volume_size: int = key(VolumeSize(), "The model volume's size; 0 for none. It can only grow.", 100 * GIB)
    volume_type: str | None = key(Text(), "The type of both volumes; default the zone's fast one.")
    volume_id: str | None = key(Text(), "An existing model volume, to use in place of a new one. It is never deleted.")
    network: str | None = key(Text(), "An existing network's id or name; default a new one, with a router.")
    external_network: str | None = key(Text(), "For the router and the floating IP; default the cloud's.")
    floating_ip: bool | None = key(Flag(), "Whether it gets one; default only on a new network.")
    state: str = key(Choice("active", "shelved"), "Shelving gives the cards back, and keeps the volumes.", "active")

    @property
    def floats(self) -> bool:
        return self.network is None if self.floating_ip is None else self.floating_ip

    @property
    def makes_volume(self) -> bool:
        return bool(self.volume_size) and not self.volume_id


@dataclass(frozen=True)
class OpenStackInputs(Wishes):
    allow_from: tuple[str, ...] = key(ListOf(Network(), 64), "The only addresses that may connect.", REQUIRED)
    open_ports: tuple[PortRange, ...] = key(ListOf(Ports(), 64), "Ports and ranges that they reach besides SSH.", ())
    public_key: str | None = key(PublicKey(), "Your SSH key; default the .pub file beside identity_file.")
    key_pair: str | None = key(Text(), "An existing key pair, in place of public_key.")
    keep_volume: bool = key(Flag(), "Leave the model volume in the cloud when it is destroyed.", False)
    preemptible: bool = key(Flag(), "Tag the server as preemptible, for clouds that sell such servers.", False)
    cidr: str = key(Network(), "The new network's addresses.", "10.77.0.0/24")
    dns: tuple[str, ...] = key(ListOf(Text()), "The new network's name servers; default the cloud's.", ())

    def faults(self) -> Iterator[tuple[str, str]]:
        if not self.allow_from:
            yield "allow_from", "is empty, so not even this machine could connect. Add its address."
        if self.public_key and self.key_pair:
            yield "key_pair", "give either this or public_key."
        if ipaddress.ip_network(self.cidr).version != 4:
            yield "cidr", "expected an IPv4 network."
        if not self.boot_size:
            yield "boot_size", "must be more than zero."
