"""Fetching keys and archives, through the proxy if there is one."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from .. import progress
from ..host.files import file_digest, require_space
from ..host.http_client import NoAnswerError, RefusedError, RemoteClient

_LONGEST_TEXT = MIB


@contextmanager
def _reading(place: str) -> Iterator[Path | None]:
    """Its path, if it is on the node."""
    try:
        path = unquote(urlsplit(place).path) if place.startswith("file://") else place
        yield Path(path) if path.startswith("/") else None
    except OSError as error:
        raise GpufleetError(f"{place} cannot be read: {error}.") from None
    except (NoAnswerError, RefusedError) as error:
        cause = error.cause if isinstance(error, NoAnswerError) else f"it answers {error.status}"
        raise GpufleetError(
            f"{place} cannot be read: {cause}. Check the URL, and gpufleet_proxy if the node needs one."
        ) from None


def fetch(place: str) -> bytes:
    with _reading(place) as path, path.open("rb") if path else RemoteClient(place, {}).open(place, None, 120) as source:
        content = source.read(_LONGEST_TEXT + 1)
    if len(content) > _LONGEST_TEXT:
        raise GpufleetError(f"{place} is larger than the limit of 1 MiB for a key or a list of checksums.")
    return content


def save(place: str, target: Path, space_factor: int) -> str:
    """Its SHA-256. `space_factor` times its size must be free."""
    target.unlink(missing_ok=True)
    with _reading(place) as path:
        if path:
            require_space(target.parent, path.stat().st_size * space_factor, place)
            shutil.copyfile(path, target)
        else:
            RemoteClient(place, {}).download(place, target, progress.advance, space_factor)
    return file_digest(target)
