"""Keeping the core compiled on the node.

Ansible sends sources in a zip, which Python compiles twice on every run; that would be most of the time of a
run that changes nothing. Importing this module points the core at a compiled copy of the same sources, if
the node has one.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
import zipfile

_CORE = __name__.rpartition("._ansible.")[0]
_PREFIX = _CORE.replace(".", "/") + "/"
_ARCHIVE: str | None = getattr(sys.modules[__name__].__loader__, "archive", None)


def _folder() -> str | None:
    """Named after the sources in the zip; None where the code is not in a zip."""
    if _ARCHIVE is None:
        return None
    digest = hashlib.sha256(f"{sys.implementation.cache_tag}".encode())
    with zipfile.ZipFile(_ARCHIVE) as archive:
        for name, checksum in sorted((it.filename, it.CRC) for it in archive.infolist()):
            if name.startswith(_PREFIX):
                digest.update(f"{name} {checksum}\n".encode())
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(cache, "gpufleet", digest.hexdigest()[:16])


def _is_private(folder: str) -> bool:
    """Code is run only from where no other user could have put it. Under sudo, HOME may be another's."""
    with contextlib.suppress(OSError):
        home = os.stat(os.path.dirname(os.path.dirname(os.path.dirname(folder))))
        existing = [os.stat(it) for it in (folder, os.path.dirname(folder)) if os.path.exists(it)]
        return all(it.st_uid == os.geteuid() and not it.st_mode & 0o022 for it in (home, *existing))
    return False


_FOLDER = _folder()
if _FOLDER and os.path.isdir(_FOLDER) and _is_private(_FOLDER):
    sys.modules[_CORE].__path__ = [os.path.join(_FOLDER, _PREFIX)]


def keep() -> None:
    """Make the compiled copy. A run that must change nothing does not call this, and no run depends on it."""
    if _ARCHIVE is None or _FOLDER is None or os.path.isdir(_FOLDER) or not _is_private(_FOLDER):
        return
    import compileall

    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(_FOLDER), 0o700, exist_ok=True)
        scratch = tempfile.mkdtemp(dir=os.path.dirname(_FOLDER))
        try:
            with zipfile.ZipFile(_ARCHIVE) as archive:
                archive.extractall(scratch, [name for name in archive.namelist() if name.startswith(_PREFIX)])
            compileall.compile_dir(scratch, quiet=2)
            os.rename(scratch, _FOLDER)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
