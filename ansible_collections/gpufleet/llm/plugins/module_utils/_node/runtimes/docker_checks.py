"""What a container engine would refuse only once the previous server has stopped."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._allocate.filters import check_podman_path
from ..._model.errors import GpufleetError
from ..._model.revision import Revision
from ..._model.schema import suggest
from ..._render.container import INSTANCE, STATE_DIR, Daemon, serving_name
from ..host.docker_socket import EngineSocket, labels_of
from ..host.files import read_text
from .docker_node import boot_pass


def check_network(engine: EngineSocket, daemon: Daemon, revision: Revision) -> None:
    name = "host" if revision.member else revision.spec.network
    if name == "host" and not daemon.has_host_network:
        raise GpufleetError("network: rootless Docker cannot use the node's network. Drop the key.")
    if daemon.rootless and revision.port < int(read_text(Path("/proc/sys/net/ipv4/ip_unprivileged_port_start")) or 0):
        raise GpufleetError(f"port: a rootless engine cannot listen on {revision.port}. Give a higher one.")
    if name in (None, "host", "bridge"):
        return
    networks = {network["Name"]: network for network in engine.get("/networks") or ()}
    if name not in networks:
        raise GpufleetError(
            f'network: there is no network "{name}". {suggest(name, networks, "networks")} '
            f"`docker network create {name}` makes it."
        )
    if networks[name].get("Internal") or networks[name].get("Driver") in ("null", "macvlan", "ipvlan"):
        raise GpufleetError(f"network: {name} publishes no ports, so the server cannot be verified. Use a bridge.")


def check_name(engine: EngineSocket, revision: Revision, state_dir: str) -> None:
    container = engine.inspect(serving_name(revision))
    labels = labels_of(container or {})
    if container and (labels.get(INSTANCE), labels.get(STATE_DIR)) != (revision.instance, state_dir):
        whose = f"{labels[INSTANCE]} of {labels.get(STATE_DIR)}" if INSTANCE in labels else "not gpufleet's"
        raise GpufleetError(
            f"the name {serving_name(revision)} is taken by another container ({whose}). Rename that, or the instance."
        )


def check_limits(daemon: Daemon, revision: Revision) -> None:
    server = revision.spec
    for name, enforced in (("cpus", daemon.enforces_cpus), ("memory", daemon.enforces_memory)):
        if getattr(server, name) and not enforced:
            raise GpufleetError(f"{name}: Docker has no cgroup controller to enforce it. Enable one, or drop the key.")


def check_config(daemon: Daemon, revision: Revision, config: Mapping[str, Any]) -> None:
    host, folder = config["HostConfig"], boot_pass(revision)
    if folder and not os.access(folder.parents[1], os.W_OK):
        raise GpufleetError(f"devices: these cards need a note in {folder.parents[1]}, which is missing. Use become.")
    for source in (bind.partition(":")[0] for bind in host.get("Binds", ())):
        # Docker would make an empty folder of it.
        if source.startswith("/") and not os.path.exists(source):
            raise GpufleetError(
                f"devices: its cards need {source}, which does not exist. "
                "Install their driver, or give container.binds in gpufleet_gpus."
            )
    for mount in host["Mounts"] if daemon.podman else ():
        check_podman_path(mount["Source"])
