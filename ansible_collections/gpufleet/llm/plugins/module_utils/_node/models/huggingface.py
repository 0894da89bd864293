"""Downloading from Hugging Face or a mirror of it, resumably and verified."""

from __future__ import annotations

import hashlib
import http.client
import json
import os
import re
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from ..._model.requests import HUB_SOURCE
from ..host.files import make_folder

ATTEMPTS = 4
SILENCE_S = 300


@dataclass(frozen=True)
class RepositoryFile:
    path: str
    size: int
    sha256: str | None


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(4 * MIB):
            digest.update(block)
    return digest.hexdigest()


class _KeepTokenHome(urllib.request.HTTPRedirectHandler):
    """Large files redirect to a storage host, which must not get the token."""

    def redirect_request(self, req: urllib.request.Request, *rest: Any) -> urllib.request.Request | None:
        onward = super().redirect_request(req, *rest)
        if onward and (onward.type, onward.host) != (req.type, req.host):
            onward.remove_header("Authorization")
        return onward


class Repository:
    def __init__(self, source: str, env: Mapping[str, str]) -> None:
        match = re.fullmatch(HUB_SOURCE, source)
        if match is None:
            raise GpufleetError(f"{source}: expected hf://org/repo[/file.gguf][@revision].")
        self.source, self.name, self.file = source, match["repo"], match["file"]
        self.revision = urllib.parse.quote(match["revision"] or "main", safe="")
        env = {**os.environ, **env}
        self.endpoint = (env.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self.token = env.get("HF_TOKEN", "").strip()
        proxies = {scheme: url for scheme in ("http", "https") if (url := env.get(f"{scheme.upper()}_PROXY"))}
        self.opener = urllib.request.build_opener(_KeepTokenHome, urllib.request.ProxyHandler(proxies or None))

    def _open(self, url: str, offset: int = 0) -> Any:
        headers = {"User-Agent": "gpufleet"}
        if self.token and url.startswith(f"{self.endpoint}/"):
            headers["Authorization"] = f"Bearer {self.token}"
        if offset:
            headers["Range"] = f"bytes={offset}-"
        try:
            return self.opener.open(urllib.request.Request(url, headers=headers), timeout=SILENCE_S)
        except urllib.error.HTTPError as error:
            if error.code not in (401, 403, 404):
                raise
            raise GpufleetError(
                f"{self.source}: {self.endpoint} answers {error.code}. Check the name and the revision; "
                "a gated or private repository needs HF_TOKEN in secret_env."
            ) from None

    def _unreachable(self, error: object) -> GpufleetError:
        return GpufleetError(
            f"{self.source} cannot be fetched from {self.endpoint}: {error}. HF_ENDPOINT in env names a mirror."
        )

    def pin(self) -> str:
        """The revision's commit. All that follows is of that commit, even if a branch moves meanwhile."""
        try:
            with self._open(f"{self.endpoint}/api/models/{self.name}/revision/{self.revision}") as response:
                commit = str(json.load(response)["sha"])
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError) as error:
            raise self._unreachable(error) from None
        if not re.fullmatch(r"[0-9a-f]{40}", commit):
            raise self._unreachable("it names no commit")
        self.revision = commit
        return commit

    def files(self) -> list[RepositoryFile]:
        url: str | None = f"{self.endpoint}/api/models/{self.name}/tree/{self.revision}?recursive=true"
        files = []
        try:
            while url:
                with self._open(url) as response:
                    entries = [entry for entry in json.load(response) if entry["type"] == "file"]
                    onward = re.search(r'<([^>]+)>;\s*rel="next"', response.headers.get("Link", ""))
                files += [
                    RepositoryFile(entry["path"], entry["size"], (entry.get("lfs") or {}).get("oid"))
                    for entry in entries
                ]
                url = urllib.parse.urljoin(url, onward[1]) if onward else None
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError) as error:
            raise self._unreachable(error) from None
        return [file for file in files if not file.path.startswith("/") and ".." not in file.path.split("/")]

    def download(self, file: RepositoryFile, target: Path) -> str:
        """Fetch a file to `target`, going on from what an earlier try left there. Returns its SHA-256."""
        url = f"{self.endpoint}/{self.name}/resolve/{self.revision}/{urllib.parse.quote(file.path)}"
        make_folder(target.parent)
        if not file.sha256:
            target.unlink(missing_ok=True)  # nothing would show that a leftover is of this revision
        problem: object = "it keeps arriving incomplete"
        for __ in range(ATTEMPTS):
            try:
                self._append(url, target, file.size)
            except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
                problem = error
                continue
            if target.stat().st_size < file.size:
                continue
            digest = file_digest(target)
            if target.stat().st_size == file.size and file.sha256 in (None, digest):
                target.chmod(0o644)
                return digest
            problem = f"{file.path} does not match its checksum"
            target.unlink()
        raise self._unreachable(problem)

    def _append(self, url: str, target: Path, size: int) -> None:
        with target.open("ab") as out:
            if out.tell() >= size:
                return
            with self._open(url, out.tell()) as response:
                if response.status != 206:
                    out.truncate(0)
                while block := response.read(MIB):
                    out.write(block)
