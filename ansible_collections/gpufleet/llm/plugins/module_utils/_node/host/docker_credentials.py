"""Which credentials go with an image. They go only to the image's own registry."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from ..._model.errors import GpufleetError
from .commands import run

T = TypeVar("T")
_HUB = "docker.io"
_HUB_NAMES = ("index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
_HUB_LOGIN = "https://index.docker.io/v1/"


def _host(address: str) -> str:
    host = address.rpartition("://")[2].partition("/")[0].lower()
    return _HUB if host in _HUB_NAMES else host


def registry_of(image: str) -> str:
    first, slash, __ = image.partition("/")
    return _host(first) if slash and (first == "localhost" or re.search("[.:]", first)) else _HUB


def entry_for(image: str, by_registry: Mapping[str, T]) -> T | None:
    return next((it for address, it in by_registry.items() if _host(address) == registry_of(image)), None)


def decoded(auth: str) -> dict[str, str]:
    """Raises ValueError unless it is the base64 of user:password."""
    username, password = base64.b64decode(auth.strip(), validate=True).decode().split(":", 1)
    return {"username": username, "password": password}


def stored_credentials(image: str) -> dict[str, str] | None:
    """What `docker login` has stored. None also if that cannot be read, since a public image needs none."""
    path, registry = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json"), registry_of(image)
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError, GpufleetError):
        config = json.loads(path.read_bytes())
        if helper := entry_for(image, config.get("credHelpers") or {}) or config.get("credsStore"):
            found = json.loads(
                run(f"docker-credential-{helper}", "get", stdin=_HUB_LOGIN if registry == _HUB else registry)
            )
            if found["Username"] == "<token>":
                return {"identitytoken": found["Secret"]}
            return {"username": found["Username"], "password": found["Secret"]}
        entry = entry_for(image, config["auths"]) or {}
        return {"identitytoken": entry["identitytoken"]} if "identitytoken" in entry else decoded(entry["auth"])
    return None
