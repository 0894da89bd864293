"""What a node's runtimes can do, so that a plan asks nothing of a node that it would refuse."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .errors import GpufleetError
from .kinds import Verbatim
from .schema import MOST_ITEMS, Flag, ListOf, MapOf, Text, key
from .server import Server

_IN_TURN = ("docker", "systemd", "process")  # as `auto` tries them
_NAMED_ADDRESSES = {"docker": "Docker's bridge, docker0", "private": "a private IPv4 address"}


@dataclass(frozen=True)
class RuntimeFacts:
    setting: str = key(Text(), "The host's gpufleet_runtime.", "auto")
    unusable: Mapping[str, str] = key(MapOf(Text()), "Why, for each runtime that cannot run a server.", {})
    podman: bool = key(Flag(), "The container engine is Podman.", False)
    cdi_names: tuple[str, ...] = key(ListOf(Text()), "The cards that Podman can give by CDI.", ())
    no_firewall: str | None = key(Text(), "Why no firewall rules can be set.")
    missing_programs: Mapping[str, str] = key(MapOf(Text()), "Why, for each engine asked for that is not found.", {})
    missing_paths: tuple[str, ...] = key(ListOf(Verbatim(), MOST_ITEMS), "Paths asked for that are not there.", ())
    unfetchable: Mapping[str, str] = key(MapOf(Text()), "Why, for each model asked for that cannot be had.", {})

    def choose(self, kept: str | None) -> str:
        """The runtime of a server that is now on `kept`, or is new."""
        if self.setting != "auto":
            return self.setting
        return kept or next((name for name in _IN_TURN if name not in self.unusable), _IN_TURN[-1])

    def reason(self, kept: str | None) -> str:
        name = self.choose(kept)
        if self.setting != "auto" or kept:
            return f"auto kept {name}." if self.setting == "auto" else f"{name} was asked for."
        return " ".join([f"auto chose {name}.", *(self.unusable[it] for it in _IN_TURN[: _IN_TURN.index(name)])])


def program_key(server: Server) -> str:
    return server.executable or "".join(server.command[:1]) or f"{server.engine} {server.version or 'any'}"


def needed_paths(server: Server) -> Iterator[tuple[str, str]]:
    """What must be on the node before the server starts, and what to say if it is not."""
    if path := server.models_dir:
        yield path, f"models_dir: {path} is not a folder on this node. Create it, or drop the key."
    if any(request.sharing == "hami" for request in server.device_requests):
        way_out = "Build HAMi-core's libvgpu.so and put it there, or use sharing: shared."
        yield server.hami_library, f"hami_library: {server.hami_library} is not on this node. {way_out}"
    for bound in (bound for bound in server.host_paths if not bound.create):
        yield bound.path, f"host_paths: {bound.path} does not exist. Create it, or add create: folder."


def address_for(bind: str, addresses: Mapping[str, str]) -> str:
    if bind in _NAMED_ADDRESSES and bind not in addresses:
        raise GpufleetError(f"bind: {bind} needs {_NAMED_ADDRESSES[bind]}, and this node has none. Give an address.")
    return addresses.get(bind, bind)
