"""Getting an image onto the node: what is there is used, else the archive, else the registry."""

from __future__ import annotations

import os
import re

from ..._model.errors import GpufleetError
from ..._model.server import Server
from ..._render.container import Daemon
from ..host.docker_credentials import decoded, entry_for, registry_of
from ..host.docker_sdk import EngineError, Sdk, advised
from ..host.docker_socket import EngineSocket


def credentials_for(server: Server, image: str) -> dict[str, str] | None:
    given = entry_for(image, server.registries)
    if given is None:
        return None
    if not given.auth:
        return {"username": str(given.username), "password": str(given.password)}
    try:
        return decoded(given.auth)
    except ValueError:
        raise GpufleetError(f"registries.{registry_of(image)}.auth: expected the base64 of user:password.") from None


def pull_advice(said: str, registry: str, *, with_credentials: bool) -> str:
    if re.search("no matching manifest|no match for platform|no image found in", said):
        return "It is not built for this node's platform. Choose another image."
    if re.search("unauthorized|denied|authentication required|no basic auth|incorrect username|401|403", said, re.I):
        if with_credentials:
            return f"Check its name, and the credentials for {registry} in registries."
        return f"Check its name; if it is private, add credentials for {registry} to registries."
    if re.search("manifest unknown|not found|invalid reference", said):
        return "Check its name and its tag, which come from image or version."
    if "toomanyrequests" in said:
        return f"Wait, or add credentials for {registry} to registries."
    return "Check Docker's network and proxy, or give image_archive."


def is_present(engine: EngineSocket, daemon: Daemon, image: str) -> bool:
    """An image of another platform is refused."""
    found = engine.get(f"/images/{image}/json")
    if found and (found.get("Os"), found.get("Architecture")) != ("linux", daemon.architecture):
        raise GpufleetError(
            f"image: {image} is built for {found.get('Os')}/{found.get('Architecture')}, and this node is "
            f"linux/{daemon.architecture}. Choose another image, or remove this copy so that it is fetched anew."
        )
    return bool(found)


def check_image(engine: EngineSocket, daemon: Daemon, server: Server, image: str) -> None:
    if is_present(engine, daemon, image):
        return
    credentials_for(server, image)
    if server.image_archive and not os.path.isfile(server.image_archive):
        raise GpufleetError(
            f"image_archive: {server.image_archive} is not a file on this node. Make it with `docker save {image}`."
        )


def _pull(sdk: Sdk, server: Server, image: str) -> None:
    credentials = credentials_for(server, image)
    try:
        sdk.pull(image, credentials)
    except EngineError as error:
        advice = pull_advice(error.said, registry_of(image), with_credentials=bool(credentials))
        said = advised(error.said) if "no space left" in error.said else f"{error.said.rstrip('. ')}. {advice}"
        raise GpufleetError(f"image: {image} is not on this node, and cannot be pulled: {said}") from None


def provide_image(engine: EngineSocket, sdk: Sdk, daemon: Daemon, server: Server, image: str) -> None:
    if is_present(engine, daemon, image):
        return
    if server.image_archive:
        sdk.load(image, server.image_archive)
    else:
        _pull(sdk, server, image)
    if not is_present(engine, daemon, image):
        source = server.image_archive or registry_of(image)
        raise GpufleetError(f"image: {source} does not hold {image}. Set image to the name that it was saved under.")
