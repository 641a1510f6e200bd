"""Stored files: the user's cache, format versions, and writes that leave the old file or the whole new one."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from jmstan.errors import InputError

PathLike = str | os.PathLike[str]


def cache_folder() -> Path:
    folder = Path(os.environ.get("JMSTAN_CACHE") or platformdirs.user_cache_path("jmstan")).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check_format(path: PathLike, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{path} has the newer format {found}; this jmstan reads up to {known}. Upgrade jmstan.")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary path beside `path`, which takes its place once the block succeeds."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial{target.suffix}")
    try:
        # An existing file's permissions may be what keeps patient data private.
        temporary.touch(target.stat().st_mode if target.exists() else 0o666)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
