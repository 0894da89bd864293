"""Containers that are not this state folder's: what they hold, and taking one over."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..._engines.registry import ENGINES
from ..._model.cards import Gpu
from ..._model.errors import GpufleetError
from ..._model.facts import Workload
from ..._render.container_reading import named_cards, policy_of, published_ports
from ..host.docker_socket import EngineSocket, name_of
from ..host.network import ports_of
from ..ledger import Takeover
from ..state import State
from .base import STOP_GRACE_S, Foreign
from .docker_containers import is_ours

if TYPE_CHECKING:
    from ..host.docker_sdk import Sdk


def as_foreign(container: Mapping[str, Any], gpus: Sequence[Gpu]) -> Foreign:
    host, usual = container["HostConfig"], [engine.port for engine in ENGINES.values()]
    if host.get("NetworkMode") == "host":
        ports = sorted(set(ports_of([container["State"]["Pid"]])), key=lambda port: (port not in usual, port))
    else:
        ports = published_ports(container, usual)
    links = {device["PathOnHost"]: os.path.realpath(device["PathOnHost"]) for device in host.get("Devices") or ()}
    cards = named_cards(container, gpus, links)
    workload = Workload(name_of(container), foreign=True, devices=cards, port=next(iter(ports), None), runtime="docker")
    return Foreign(workload, container["Id"], tuple(ports[1:]))


def find(engine: EngineSocket, state: State, name: str) -> Takeover | None:
    container = engine.inspect(name)
    # The engine also answers to the start of an id.
    if container is None or name_of(container) != name or is_ours(state, container):
        return None
    if container["HostConfig"].get("AutoRemove"):
        raise GpufleetError(f"replaces: {name} was started with --rm, so stopping would delete it. Stop it yourself.")
    policy = policy_of(container)
    return Takeover("docker", name, container["State"]["Running"], None if policy == "no" else policy)


def retire(engine: EngineSocket, sdk: Sdk, foreign: Takeover) -> None:
    if container := engine.inspect(foreign.name):
        # Podman revives only `always`, and before 5.1 cannot change a policy.
        if policy_of(container) != "no" and (not engine.podman or policy_of(container) == "always"):
            sdk.set_policy(container["Id"], "no")
        sdk.stop(container, STOP_GRACE_S)


def reinstate(engine: EngineSocket, sdk: Sdk, foreign: Takeover) -> None:
    container = engine.inspect(foreign.name)
    if container is None:
        raise GpufleetError(f"the container {foreign.name} has been removed.")
    if foreign.revival and policy_of(container) != foreign.revival:
        sdk.set_policy(container["Id"], foreign.revival)
    if foreign.running:
        sdk.start(container["Id"])
