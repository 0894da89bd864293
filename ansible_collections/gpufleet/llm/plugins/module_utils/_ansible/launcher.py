"""Finding the compiled copy that a node keeps. The action sends this file as a script, around Ansible's own."""

# pylint: disable=ansible-bad-function
from __future__ import annotations

# Nothing else: a script would look for it in the working folder first.
import os
import sys

# In the module's environment: a digest of the controller's code, and the module to run from the copy.
VERSION, MODULE = "GPUFLEET_CODE_VERSION", "GPUFLEET_CACHED_MODULE"
NOT_CACHED = "gpufleet_not_cached"
CACHE = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpufleet")


def link() -> str:
    return os.path.join(CACHE, f"{os.environ[VERSION]}.{sys.implementation.cache_tag}")


def is_private(folder: str) -> bool:
    """Code is run only from where no other user could have put it. Under sudo, HOME may be another's."""
    try:
        home = os.stat(os.path.dirname(os.path.dirname(CACHE)))
        existing = [os.stat(it) for it in (folder, CACHE) if os.path.exists(it)]
    except OSError:
        return False
    return all(it.st_uid == os.geteuid() and not it.st_mode & 0o022 for it in (home, *existing))


def is_usable(folder: str) -> bool:
    return os.path.isdir(folder) and is_private(folder)


def launch(script: bytes) -> None:
    """Run Ansible's script with its library taken from the copy, or answer that the code must be sent."""
    if not is_usable(link()):
        print(f'{{"{NOT_CACHED}": true}}')
        return
    sys.path[:] = [link(), *filter(None, sys.path)]
    __import__("ansible")  # before the script puts its zip first
    exec(script, globals())
