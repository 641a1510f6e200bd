"""Stored files: the user's cache, format versions, and writes that leave the old file or the whole new one."""

import errno
import hashlib
import os
import platform
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil

from jmstan.support.errors import InputError

PathLike = str | os.PathLike[str]
# No write pauses for this long, so such a partial file is abandoned even if its writer can't be asked.
ABANDONED_SECONDS = 3600
_PARTIAL = re.compile(r"\.[0-9a-f]{32}(-\w+-\d+)?\.partial(\.[^.]*)?")


def cache_folder() -> Path:
    folder = Path(os.environ.get("JMSTAN_CACHE") or platformdirs.user_cache_path("jmstan")).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check_format(path: PathLike, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{path} has the newer format {found}; this jmstan reads up to {known}. Upgrade jmstan.")


@contextmanager
def writing_to(name: PathLike, temporary: Path | None = None) -> Iterator[None]:
    """Put `name` into an OSError that names no file, as a full disk's doesn't, or only the `temporary` one."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and str(error.filename) != str(temporary):
            raise
        reason = os.strerror(error.errno) if error.errno else error
        raise OSError(error.errno or errno.EIO, f"Cannot write ({reason})", os.fspath(name)) from None


@contextmanager
def replacing(path: PathLike, tidy: bool = True) -> Iterator[Path]:
    """A temporary path beside `path`, which takes its place once the block succeeds.

    tidy: first remove the partial files that killed processes left in the folder.
    """
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "Cannot write (the folder does not exist)", os.fspath(path))
    if target.exists() and not target.is_file():
        raise FileExistsError(errno.EEXIST, "Cannot write (it is a folder, a device or a pipe)", os.fspath(path))
    if tidy:
        _clear_partial_files(target.parent)
    temporary = target.with_name(f".{uuid.uuid4().hex}-{_machine()}-{os.getpid()}.partial{target.suffix}")
    try:
        with writing_to(path, temporary):
            # An existing file's permissions may be what keeps patient data private.
            temporary.touch(target.stat().st_mode if target.exists() else 0o666)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
    finally:
        with suppress(OSError):  # on a read-only disk this would hide the first error
            temporary.unlink()


@contextmanager
def private_folder() -> Iterator[Path]:
    """A temporary folder that only this user can read. Those that killed processes left are removed."""
    for folder in Path(tempfile.gettempdir()).glob("jmstan-*"):
        if _owner_is_dead(folder):
            shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"jmstan-{_machine()}-{os.getpid()}.") as name:
        yield Path(name)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _clear_partial_files(folder: Path) -> None:
    for path in folder.glob(".*.partial*"):
        with suppress(OSError):  # another user's, or just renamed
            is_old = time.time() - path.stat().st_mtime > ABANDONED_SECONDS
            if _PARTIAL.fullmatch(path.name) and (is_old or _owner_is_dead(path)):
                path.unlink()


def _owner_is_dead(path: Path) -> bool:
    """Whether the name has the id of a process of this machine that has ended."""
    owner = re.search(rf"-{_machine()}-(\d+)\.", path.name)
    try:
        return owner is not None and not is_alive(psutil.Process(int(owner[1])))
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _machine() -> str:
    """Where this process's id has meaning. Containers may share a host name and a disk, but not their ids."""
    namespace = Path("/proc/self/ns/pid")
    identity = platform.node(), namespace.exists() and namespace.stat().st_ino
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
