"""Fetching keys and archives, through the proxy if there is one."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from ..host.files import require_space

_LONGEST_TEXT = MIB


@contextmanager
def _opened(place: str) -> Iterator[tuple[IO[bytes], int]]:
    """With its size, or 0. urllib takes the proxy from the environment."""
    import http.client
    import urllib.request  # slow to import, and a run that changes nothing fetches nothing

    try:
        if place.startswith("/"):
            with open(place, "rb") as file:
                yield file, os.fstat(file.fileno()).st_size
        else:
            with urllib.request.build_opener().open(place, timeout=120) as response:
                yield response, int(response.headers.get("Content-Length") or 0)
    except (OSError, ValueError, http.client.HTTPException) as error:
        way_out = "" if place.startswith("/") else " Check the URL, and gpufleet_proxy if the node needs one."
        raise GpufleetError(f"{place} cannot be read: {getattr(error, 'reason', None) or error}.{way_out}") from None


def fetch(place: str) -> bytes:
    with _opened(place) as (source, __):
        content = source.read(_LONGEST_TEXT + 1)
    if len(content) > _LONGEST_TEXT:
        raise GpufleetError(f"{place} is larger than the limit of 1 MiB for a key or a list of checksums.")
    return content


def save(place: str, target: Path, room_factor: int) -> str:
    """Its SHA-256. `room_factor` times its size must be free."""
    digest = hashlib.sha256()
    with _opened(place) as (source, size), target.open("wb") as file:
        require_space(target.parent, size * room_factor, place)
        while chunk := source.read(io.DEFAULT_BUFFER_SIZE * 128):
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()
