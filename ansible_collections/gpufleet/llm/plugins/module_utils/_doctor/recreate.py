"""A user's container, as the request that creates it again with a repair and otherwise the same."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from . import loose
from .repairs import env_changes
from .result import Action

Json = dict[str, Any]

_ALL_CARDS = {"Driver": "", "Count": -1, "DeviceIDs": None, "Capabilities": [["gpu"]], "Options": {}}
_FROM_IMAGE = ("Cmd", "Entrypoint", "WorkingDir", "User", "Healthcheck", "StopSignal")
_OWNERS = {
    "com.docker.compose.service": "Compose",
    "com.docker.swarm.service.id": "Swarm",
    "io.kubernetes.pod.name": "Kubernetes",
    "com.hashicorp.nomad.alloc_id": "Nomad",
}
_DELETED = 2
REMOVES_ITSELF = "It was started with --rm, so stopping it would delete it and its anonymous volumes."


def why_not(old: Json, others: Iterable[Json]) -> str | None:
    """Why this container must not be replaced. `others` are the engine's summaries of all containers."""
    if owner := next((it for label, it in _OWNERS.items() if label in (old["Config"].get("Labels") or {})), None):
        return f"{owner} owns the container, and would undo the change."
    if old["HostConfig"].get("AutoRemove"):
        return REMOVES_ITSELF
    for other in others:
        kind, __, joined = ((other.get("HostConfig") or {}).get("NetworkMode") or "").partition(":")
        if kind == "container" and (joined == old["Name"][1:] or old["Id"].startswith(joined)):
            return f"The container {other['Names'][0][1:]} shares its network, and would lose it."
        if other["Id"] == old["Id"] and len(other["Names"]) > 1:
            return "Another container has a --link to it, and would lose it."
    return None


def _forget_image(body: Json, image: Mapping[str, Any]) -> None:
    """Inspecting mixes the image's defaults with the user's settings, and a new image brings its own."""
    body["Env"] = [item for item in body.get("Env") or () if item not in (image.get("Env") or ())]
    labels = image.get("Labels") or {}
    body["Labels"] = {name: value for name, value in (body.get("Labels") or {}).items() if labels.get(name) != value}
    # An entry point of the user's own switches off the image's command.
    own = ("Cmd",) if body.get("Entrypoint") != image.get("Entrypoint") else ()
    for name in _FROM_IMAGE:
        if body.get(name) == image.get(name) and name not in own:
            body.pop(name, None)


def _set_env(body: Json, changes: Mapping[str, str | None], image: Mapping[str, Any]) -> None:
    env = [item for item in body.get("Env") or () if item.partition("=")[0] not in changes]
    env += [f"{name}={value}" for name, value in changes.items() if value is not None]
    # A bare name unsets what the image would set again.
    inherited = loose.environment(image.get("Env"))
    body["Env"] = env + [name for name, value in changes.items() if value is None and name in inherited]


def _add(settings: Json, name: str, items: Iterable[Any]) -> None:
    held = settings.get(name) or []
    if new := [item for item in items if item not in held]:
        settings[name] = held + new


def _keep_volumes(settings: Json, mounts: Iterable[Json]) -> None:
    """An anonymous volume is only kept by naming it."""
    bound = {PurePosixPath(bind.split(":")[1]) for bind in settings.get("Binds") or () if ":" in bind}
    listed = {PurePosixPath(mount["Target"]): mount for mount in settings.get("Mounts") or ()}
    for mount in mounts:
        target = PurePosixPath(mount["Destination"])
        if mount["Type"] != "volume" or target in bound:
            continue
        if target in listed:
            listed[target]["Source"] = mount["Name"]
        else:
            _add(settings, "Binds", [f"{mount['Name']}:{target}{'' if mount['RW'] else ':ro'}"])


def endpoints(old: Json) -> dict[str, Json]:
    """By network, what was asked of it; the network that the container was created with comes first."""
    mode, found = old["HostConfig"].get("NetworkMode"), {}
    first = "bridge" if mode == "default" else mode
    networks = old["NetworkSettings"].get("Networks") or {}
    for name in sorted(networks, key=lambda it: first not in (it, networks[it].get("NetworkID"))):
        joined = networks[name]
        asked = {it: joined[it] for it in ("IPAMConfig", "Links", "DriverOpts", "GwPriority") if joined.get(it)}
        if aliases := [alias for alias in joined.get("Aliases") or () if alias != old["Id"][:12]]:
            asked["Aliases"] = aliases
        # Docker derives those that begin so from the IP address, which may change.
        if not (joined.get("MacAddress") or "02:42:").startswith("02:42:"):
            asked["MacAddress"] = joined["MacAddress"]
        found[name] = asked
    return found


def recreated(old: Json, repair: Sequence[Action], image: Mapping[str, Any], group_ids: Mapping[str, int]) -> Json:
    """`image` is the Config of the container's image, and `group_ids` are the host's."""
    body: Json = copy.deepcopy({**old["Config"], "HostConfig": old["HostConfig"]})
    settings = body["HostConfig"]
    for action in repair:
        if action.image and action.image != body["Image"]:
            _forget_image(body, image)
            body["Image"] = action.image
        if action.kind == "request_gpu":
            _add(settings, "DeviceRequests", [_ALL_CARDS])
        _add(settings, "GroupAdd", [str(group_ids[name]) for name in action.groups if name in group_ids])
        nodes = ({"PathOnHost": it, "PathInContainer": it, "CgroupPermissions": "rwm"} for it in action.devices)
        _add(settings, "Devices", nodes)
    if changes := env_changes(repair):
        _set_env(body, changes, image)
    _keep_volumes(settings, old.get("Mounts") or ())
    # Docker reports these for a container that shares a namespace, and refuses them in a request.
    shares_network = (settings.get("NetworkMode") or "").startswith("container:")
    if shares_network or settings.get("UTSMode") == "host":
        body.pop("Hostname", None)
    if shares_network:
        body.pop("ExposedPorts", None)
    body["NetworkingConfig"] = {"EndpointsConfig": dict(list(endpoints(old).items())[:1])}
    return body


def unmounted_data(old: Json, changes: Iterable[Json]) -> list[str]:
    """Ollama's models and keys that are in no volume, and would go with the container."""
    mounts = [PurePosixPath(mount["Destination"]) for mount in old.get("Mounts") or ()]
    store = loose.environment(old["Config"].get("Env")).get("OLLAMA_MODELS")
    chosen: list[PurePosixPath] = []
    for path in sorted(PurePosixPath(change["Path"]) for change in changes if change["Kind"] != _DELETED):
        ours = ".ollama" in path.parts or (store and path.is_relative_to(store))
        mounted = any(mount.is_relative_to(path) or path.is_relative_to(mount) for mount in mounts)
        if ours and not mounted and not any(map(path.is_relative_to, chosen)):
            chosen.append(path)
    return list(map(str, chosen))
