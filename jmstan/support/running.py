"""What long computations share: cores, settings of the whole process, and progress bars."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import loky
from threadpoolctl import threadpool_limits
from tqdm import tqdm


def available_cores() -> int:
    """Within the affinity mask and a container's quota."""
    return loky.cpu_count()


class SharedSetting:
    """A setting of the whole process, which holds while any thread is in this block.

    If each thread set and restored it, the first to finish would undo it for the rest, and the last would leave it on.
    """

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self.setting = setting
        self._reset()
        if os.name == "posix":  # the lock's holder may not exist in a forked child
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.lock, self.users, self.undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.undo.enter_context(self.setting())
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users = max(self.users - 1, 0)
            if self.users == 0:
                self.undo.close()


@contextmanager
def _process_limit() -> Iterator[None]:
    limit = threadpool_limits(1)
    try:
        yield
    finally:
        with limit:  # only now: threadpoolctl ignores other threads while one is inside such a block
            pass


_shared_limit = SharedSetting(_process_limit)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The matrices are small: further BLAS threads would only spin, and make sums depend on the machine."""
    # OpenBLAS has one limit for the process, and MKL one for each thread.
    with _shared_limit, threadpool_limits(1):
        yield


class _Bar(tqdm):
    """With a thread lock. tqdm's own is a semaphore, which a killed worker leaks, even if its bar was never shown."""


_Bar.set_lock(threading.RLock())
if os.name == "posix":
    os.register_at_fork(after_in_child=lambda: _Bar.set_lock(threading.RLock()))


def progress_bar(show: bool | None, **options: Any) -> tqdm:
    """On standard error. With `show` None, only where a person is watching."""
    if show is None:
        show = sys.stderr.isatty() or "ipykernel" in sys.modules
    return _Bar(disable=not show, leave=False, **options)
