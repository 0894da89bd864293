"""Files that survive a crash, locks, and free space."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB, format_size


def make_folder(path: Path, mode: int = 0o755) -> Path:
    """Create a folder and its parents with this mode, whatever the umask. Existing ones stay as they are."""
    if not path.is_dir():
        make_folder(path.parent, mode | 0o055 if mode & 0o005 else mode)
        with contextlib.suppress(FileExistsError):
            path.mkdir(mode)
            path.chmod(mode | (path.stat().st_mode & 0o2000))
    return path


def write_atomic(path: Path, content: str | bytes, mode: int = 0o600) -> None:
    descriptor, scratch = tempfile.mkstemp(dir=path.parent, prefix=".gpufleet-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            os.fchmod(descriptor, mode)
            file.flush()
            os.fsync(descriptor)
        os.replace(scratch, path)
    except BaseException:
        Path(scratch).unlink(missing_ok=True)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def read_text(path: Path) -> str | None:
    try:
        return path.read_bytes().decode(errors="replace")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def read_ends(path: Path, head: int, tail: int) -> str:
    """The first and last bytes of a file of any size."""
    try:
        with path.open("rb") as file:
            start = file.read(head)
            skip_to = os.fstat(file.fileno()).st_size - tail
            if skip_to > len(start):
                file.seek(skip_to)
                file.readline(tail)
                start = start[: start.rfind(b"\n") + 1]
            return (start + file.read(tail)).decode(errors="replace")
    except FileNotFoundError:
        return ""


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(4 * MIB):
            digest.update(block)
    return digest.hexdigest()


def remove_tree(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that dies with this process. Python's descriptors are not inherited, so no server keeps it."""
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def disk_usage(folder: Path) -> shutil._ntuple_diskusage:
    """Of the file system that holds the folder, or will."""
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists()))


def require_space(folder: Path, size: int, purpose: str) -> None:
    free = disk_usage(folder).free
    if size > free:
        raise GpufleetError(
            f"{purpose} needs {format_size(-(-size // MIB))} in {folder}, which has {format_size(free // MIB)} free. "
            "Free some space, or choose another disk."
        )
