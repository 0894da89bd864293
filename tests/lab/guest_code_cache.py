"""Spares the emulated guest compiling Ansible's own code, which comes as source in a zip with every task."""

from __future__ import annotations

from .guest_ssh import Guest

_SITE = "/usr/lib/python3/dist-packages"
_HOOK = """\
import _imp, marshal, os, zipimport

compile_source = zipimport._compile_source


def cached(pathname, source):
    path = "/var/cache/lab-code/" + _imp.source_hash(0, source).hex()
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        content = marshal.dumps(compile_source(pathname, source))
        with open(f"{path}.{os.getpid()}", "wb") as file:
            file.write(content)
        os.rename(file.name, path)
    with open(path, "rb") as file:
        code = marshal.loads(file.read())
    _imp._fix_co_filename(code, pathname)
    return code


if os.geteuid() == 0:
    zipimport._compile_source = cached
"""


def keep_compiled(guest: Guest) -> None:
    guest.run(f"cd {_SITE} && cat >lab_code_cache.py && echo 'import lab_code_cache' >lab_code_cache.pth", input=_HOOK)
