"""The guest reaches no mirror, so it gets a repository of one package and what that needs there."""

import contextlib
import hashlib

from tests.lab.host_tools import call

SOURCES = "/etc/apt/sources.list"


@contextlib.contextmanager
def offering(guest, package, tmp_path):
    (folder := tmp_path / "debs").mkdir()
    (tmp_path / "status").write_text(guest.run("cat /var/lib/dpkg/status").stdout)
    places = [f"-oDir::State::status={tmp_path / 'status'}", f"-oDir::Cache={folder}", "-oDir::Cache::archives=."]
    call("apt-get", *places, "install", "-y", "--download-only", "--no-install-recommends", package)
    for cache in folder.glob("*.bin"):
        cache.unlink()
    (folder / "Packages").write_text(
        "".join(
            f"{call('dpkg-deb', '--field', it)}Filename: ./{it.name}\nSize: {it.stat().st_size}\n"
            f"SHA256: {hashlib.sha256(it.read_bytes()).hexdigest()}\n\n"
            for it in [it.rename(it.with_name(it.name.replace("%", ""))) for it in folder.glob("*.deb")]
        )
    )
    guest.put(folder, "/srv/debs")
    guest.run(f"mv {SOURCES} {SOURCES}.kept; echo 'deb [trusted=yes] file:/srv/debs ./' >{SOURCES}; apt-get update")
    try:
        yield
    finally:
        guest.run(f"mv {SOURCES}.kept {SOURCES}; rm -r /srv/debs")
