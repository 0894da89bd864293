"""Keeping the core compiled on the node.

Ansible sends sources in a zip, which Python compiles twice on every run; that would be most of the time of a
run that changes nothing. Importing this module points the core at a compiled copy of the same sources, if
the node has one. A copy is named after the sources in the zip, and has a link named after the controller's version
of the code, by which it is found when no sources are sent.
"""

# pylint: disable=ansible-bad-function
from __future__ import annotations

import contextlib
import hashlib
import importlib
import json
import os
import shutil
import sys
import tempfile
import zipfile

# In the module's environment: a digest of the controller's code, and the module to run from the copy.
VERSION, MODULE = "GPUFLEET_CODE_VERSION", "GPUFLEET_CACHED_MODULE"
NOT_CACHED = "gpufleet_not_cached"

_CORE = __name__.rpartition("._ansible.")[0]
_PREFIX = _CORE.replace(".", "/") + "/"
_ARCHIVE: str | None = getattr(sys.modules[__name__].__loader__, "archive", None)
_CACHE = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpufleet")


def _folder() -> str | None:
    """None where the code is not in a zip."""
    if _ARCHIVE is None:
        return None
    digest = hashlib.sha256(f"{sys.implementation.cache_tag}".encode())
    with zipfile.ZipFile(_ARCHIVE) as archive:
        for name, checksum in sorted((it.filename, it.CRC) for it in archive.infolist()):
            if name.startswith(_PREFIX):
                digest.update(f"{name} {checksum}\n".encode())
    return os.path.join(_CACHE, digest.hexdigest()[:16])


def _link() -> str:
    return os.path.join(_CACHE, f"{os.environ[VERSION]}.{sys.implementation.cache_tag}")


def _is_private(folder: str) -> bool:
    """Code is run only from where no other user could have put it. Under sudo, HOME may be another's."""
    with contextlib.suppress(OSError):
        home = os.stat(os.path.dirname(os.path.dirname(_CACHE)))
        existing = [os.stat(it) for it in (folder, _CACHE) if os.path.exists(it)]
        return all(it.st_uid == os.geteuid() and not it.st_mode & 0o022 for it in (home, *existing))
    return False


def _use(folder: str | None) -> bool:
    if not (folder and os.path.isdir(folder) and _is_private(folder)):
        return False
    sys.modules[_CORE].__path__ = [os.path.join(folder, _PREFIX)]
    sys.modules[f"{_CORE}._ansible"].__path__ = [os.path.join(folder, _PREFIX, "_ansible")]
    return True


_FOLDER = None if MODULE in os.environ else _folder()
_use(_FOLDER)


def run_cached() -> None:
    """Run the module that the action asks for, or answer that its code must be sent. Returns if it asks for none."""
    if MODULE not in os.environ:
        return
    if _use(_link()):
        # Not a static import, or Ansible would pack the core.
        getattr(importlib.import_module(f"{_CORE}._ansible.module"), os.environ[MODULE])()
    # Not through AnsibleModule: it would log the arguments, without knowing which are secret.
    print(json.dumps({NOT_CACHED: True}))
    sys.exit()


def keep() -> None:
    """Make the compiled copy. Check mode does not call this, and no run depends on it."""
    if _ARCHIVE is None or _FOLDER is None or not _is_private(_FOLDER):
        return
    with contextlib.suppress(OSError):
        if not os.path.isdir(_FOLDER):
            _compile(_ARCHIVE, _FOLDER)
        if VERSION in os.environ:
            os.symlink(os.path.basename(_FOLDER), _link())


def _compile(zipped: str, folder: str) -> None:
    import compileall

    os.makedirs(_CACHE, 0o700, exist_ok=True)
    scratch = tempfile.mkdtemp(dir=_CACHE)
    try:
        with zipfile.ZipFile(zipped) as archive:
            archive.extractall(scratch, [name for name in archive.namelist() if name.startswith(_PREFIX)])
        compileall.compile_dir(scratch, quiet=2)
        os.rename(scratch, folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
