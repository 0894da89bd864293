"""Downloading from Hugging Face or a mirror of it, resumably and verified."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urljoin

from ..._model.errors import GpufleetError
from ..._model.requests import HUB_FORM, HUB_SOURCE
from .. import progress
from ..host.files import file_digest, make_folder
from ..host.http_client import SILENCE_S, NoAnswerError, RefusedError, RemoteClient

# The hub's CDN answers 400 to a request for all of a very large file, and serves it in ranges.
PIECE_BYTES = 10 * 10**9


@dataclass(frozen=True)
class RepositoryFile:
    path: str
    size: int
    sha256: str | None


class Repository:
    def __init__(self, source: str, env: Mapping[str, str], timeout: float = SILENCE_S) -> None:
        match = re.fullmatch(HUB_SOURCE, source)
        if match is None:
            raise GpufleetError(f"{source}: expected {HUB_FORM}.")
        self.source, self.name, self.file, self.timeout = source, match["repo"], match["file"], timeout
        self.quant = match["quant"]
        self.revision = quote(match["revision"] or "main", safe="")
        settings = {**os.environ, **env}
        self.endpoint = (settings.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        token = settings.get("HF_TOKEN", "").strip()
        if not (token.isascii() and token.isprintable()):  # the complaint about such a header would show it
            raise GpufleetError("HF_TOKEN has a line break or another character that no token has. Copy it again.")
        self.has_token = bool(token)
        self.client = RemoteClient(self.endpoint, env, {"Authorization": f"Bearer {token}"} if token else {})

    def _unreachable(self, cause: object) -> GpufleetError:
        return GpufleetError(
            f"{self.source} cannot be fetched from {self.endpoint}: {cause}. HF_ENDPOINT in env names a mirror."
        )

    def _how_to_get_in(self) -> str:
        account = f"an account that has accepted its licence at {self.endpoint}/{self.name}"
        if self.has_token:
            return f"needs an HF_TOKEN that may read it, of {account}."
        return f"needs HF_TOKEN in secret_env, of {account}."

    @contextlib.contextmanager
    def asking(self) -> Iterator[None]:
        """Gives each failure its way out."""
        try:
            yield
        except RefusedError as error:
            if error.status not in (401, 403, 404):
                raise self._unreachable(f"it answers {error.status or 'with no JSON'}") from None
            raise GpufleetError(
                f"{self.source}: {self.endpoint} answers {error.status}. Check the name and the revision; "
                f"a gated or private repository {self._how_to_get_in()}"
            ) from None
        except NoAnswerError as error:
            raise self._unreachable(error.cause) from None
        except (KeyError, TypeError, ValueError):
            raise self._unreachable("it does not answer as Hugging Face does") from None

    def path_of(self, name: str) -> str:
        return f"/{self.name}/resolve/{self.revision}/{quote(name)}"

    def pin(self) -> str:
        """The revision's commit. All that follows is of that commit, even if a branch moves meanwhile."""
        with self.asking():
            commit = str(
                self.client.call(f"/api/models/{self.name}/revision/{self.revision}", None, self.timeout)["sha"]
            )
        if not re.fullmatch(r"[0-9a-f]{40}", commit):
            raise self._unreachable("it names no commit")
        self.revision = commit
        return commit

    def files(self) -> list[RepositoryFile]:
        url: str | None = f"{self.endpoint}/api/models/{self.name}/tree/{self.revision}?recursive=true"
        files = []
        while url:
            with self.asking(), self.client.open(url, timeout=self.timeout) as response:
                entries = (entry for entry in response.json() if entry["type"] == "file")
                files += [
                    RepositoryFile(it["path"], int(it["size"]), str((it.get("lfs") or {}).get("oid") or "") or None)
                    for it in entries
                ]
                onward = re.search(r'<([^>]+)>;\s*rel="next"', response.headers.get("Link", ""))
            url = urljoin(url, onward[1]) if onward else None
        for checksum in (file.sha256 for file in files if file.sha256):
            if not checksum.strip("*"):  # it lists a gated repository to anyone, but hides these
                raise GpufleetError(f"{self.source} is gated, and {self._how_to_get_in()}")
            if not re.fullmatch(r"[0-9a-f]{64}", checksum):
                raise self._unreachable("it lists a checksum that is no SHA-256")
        return [file for file in files if not file.path.startswith("/") and ".." not in file.path.split("/")]

    def download(self, files: Mapping[Path, RepositoryFile]) -> dict[str, str]:
        """Fetch each file to its place, going on from what an earlier try left there. Returns SHA-256 by name."""
        digests, done, total = {}, 0, sum(file.size for file in files.values())
        for target, file in files.items():
            digests[file.path] = self._download(file, target, done, total)
            done += file.size
            progress.advance(done, total)
        return digests

    def _download_more(self, file: RepositoryFile, target: Path, advance: Callable[[int, int | None], None]) -> None:
        piece = PIECE_BYTES if file.size > PIECE_BYTES else 0
        with self.asking():
            try:
                self.client.download(self.path_of(file.path), target, advance, most=piece)
            except RefusedError as error:
                if not piece or error.status != 400:
                    raise
                raise GpufleetError(
                    f"{self.source}: {self.endpoint} does not serve a file as large as {file.path} over plain HTTP. "
                    "Fetch it with `hf download`, which uses Xet, and give its path as `from`."
                ) from None

    def _download(self, file: RepositoryFile, target: Path, done: int, total: int) -> str:
        make_folder(target.parent)
        if not file.sha256:
            target.unlink(missing_ok=True)  # nothing would show that a leftover is of this revision
        for __ in range(2):  # the first may have gone on from a damaged leftover
            target.touch()
            had = -1
            # An answer with no length may end early and look whole, so go on for as long as that brings more.
            while had < (size := target.stat().st_size) < file.size:
                had = size
                self._download_more(file, target, lambda it, __: progress.advance(done + it, total))
            digest = file_digest(target)
            if target.stat().st_size == file.size and file.sha256 in (None, digest):
                target.chmod(0o644)
                return digest
            target.unlink()
        raise self._unreachable(f"{file.path} does not match its checksum")
