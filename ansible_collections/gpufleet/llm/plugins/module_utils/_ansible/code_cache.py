"""Keeping the core compiled on the node.

Ansible sends sources in a zip, which Python compiles twice on every run; that would be most of the time of a
run that changes nothing. Importing this module points the core at a compiled copy of the same sources, if
the node has one. A copy also holds Ansible's library. It is named after the sources in the zip, and has a link
named after the controller's version of the code, by which the launcher finds it when no sources are sent.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import shutil
import sys
import tempfile
import zipfile

from .launcher import CACHE, MODULE, VERSION, is_private, is_usable, link

_CORE = __name__.rpartition("._ansible.")[0]
_PREFIX = _CORE.replace(".", "/") + "/"
_ARCHIVE: str | None = getattr(sys.modules[__name__].__loader__, "archive", None)
_KEPT = (_PREFIX, "ansible/")


def _folder() -> str | None:
    """None where the code is not in a zip."""
    if _ARCHIVE is None:
        return None
    digest = hashlib.sha256(f"{sys.implementation.cache_tag}".encode())
    with zipfile.ZipFile(_ARCHIVE) as archive:
        for name, checksum in sorted((it.filename, it.CRC) for it in archive.infolist()):
            if name.startswith(_KEPT):
                digest.update(f"{name} {checksum}\n".encode())
    return os.path.join(CACHE, digest.hexdigest()[:16])


def _use(folder: str) -> None:
    sys.modules[_CORE].__path__ = [os.path.join(folder, _PREFIX)]
    sys.modules[f"{_CORE}._ansible"].__path__ = [os.path.join(folder, _PREFIX, "_ansible")]


_FOLDER = None if MODULE in os.environ else _folder()
if _FOLDER and is_usable(_FOLDER):
    _use(_FOLDER)


def run_cached() -> None:
    """Run the module that the action asks for. Returns if it asks for none."""
    if MODULE in os.environ and is_usable(link()):
        _use(link())
        # Not a static import, or Ansible would pack the core.
        getattr(importlib.import_module(f"{_CORE}._ansible.module"), os.environ[MODULE])()


def keep() -> None:
    """Make the compiled copy. Check mode does not call this, and no run depends on it."""
    if _ARCHIVE is None or _FOLDER is None or not is_private(_FOLDER):
        return
    with contextlib.suppress(OSError):
        if not os.path.isdir(_FOLDER):
            _compile(_ARCHIVE, _FOLDER)
        if VERSION in os.environ:
            os.symlink(os.path.basename(_FOLDER), link())


def _compile(zipped: str, folder: str) -> None:
    import compileall

    os.makedirs(CACHE, 0o700, exist_ok=True)
    scratch = tempfile.mkdtemp(dir=CACHE)
    try:
        with zipfile.ZipFile(zipped) as archive:
            archive.extractall(scratch, [name for name in archive.namelist() if name.startswith(_KEPT)])
        compileall.compile_dir(scratch, quiet=2)
        os.rename(scratch, folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
