"""Run tasks in local processes or on a Dask cluster. Batches, cross-validation and large predictions share this."""

import itertools
import multiprocessing
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import loky
import psutil

from jmstan.support.errors import EngineError, InputError, check_count
from jmstan.support.running import available_cores, progress_bar
from jmstan.support.storage import is_alive, private_folder

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
Task = tuple[Any, ...]


@dataclass(frozen=True)
class Workers:
    """`count` local processes (by default one for each core), or a Dask `client` or scheduler address.

    Tasks and results travel in memory, so a cluster needs no shared disk.
    """

    count: int | None = None
    client: Any = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            check_count("workers", self.count, 1, 4096)
            if self.client is not None:
                raise InputError("Give workers (local processes) or a Dask client, not both.")

    def map(self, function: Callable[..., Any], tasks: Sequence[Task]) -> list[Any]:
        """The results in order. The first failure is raised."""
        results = {}
        for number, result in self.run(function, enumerate(tasks), len(tasks)):
            if isinstance(result, Exception):
                raise result
            results[number] = result
        return [results[number] for number in range(len(tasks))]

    def run(
        self, function: Callable[..., Any], tasks: Iterable[tuple[Any, Task] | None], total: int
    ) -> Iterator[tuple[Any, Any]]:
        """Each task's key with its result or exception, as they finish.

        Tasks are drawn only as workers need them. None stands for one that turns out not to be needed.
        """
        with progress_bar(self.progress if total > 1 else False, total=total, unit="task") as bar:

            def needed() -> Iterator[tuple[Any, Task]]:
                for task in tasks:
                    bar.update(task is None)
                    yield from [task] if task else []

            for outcome in self._outcomes(function, needed(), min(self.count or available_cores(), total)):
                bar.update()
                yield outcome

    def _outcomes(
        self, function: Callable[..., Any], tasks: Iterator[tuple[Any, Task]], count: int
    ) -> Iterator[tuple[Any, Any]]:
        # A daemon, such as another pool's worker, may not start a pool of its own.
        if self.client is None and (count <= 1 or multiprocessing.current_process().daemon):
            yield from ((key, attempt(function, *task)) for key, task in tasks)
            return
        while True:
            with self._executor(count) as (executor, window):
                lost = yield from _drain(executor, window, function, tasks)
            if not lost:
                return
            # A dead process takes its pool along. Its companions are tried alone, to find the task that kills.
            for key, task in lost:
                with self._executor(1) as (executor, window):
                    if (yield from _drain(executor, window, function, iter([(key, task)]))):
                        yield key, EngineError("The worker process died, perhaps for lack of memory.")

    @contextmanager
    def _executor(self, count: int) -> Iterator[tuple[Executor, Callable[[], int]]]:
        """An executor, and how many tasks to keep in its hands."""
        with ExitStack() as stack:
            if self.client is None:
                # Killed workers cannot tidy up, so their temporary files live in a folder of ours.
                folder = str(stack.enter_context(private_folder()))
                environment = {**_ONE_THREAD, "TMPDIR": folder}
                # Unlike the standard pool, loky's needs no __main__ guard.
                pool = loky.ProcessPoolExecutor(
                    count, env=environment, initializer=_follow_parent, initargs=(os.getpid(), folder)
                )
                stack.callback(_shut_down, pool)
                yield pool, lambda: count + 1
            else:
                client = stack.enter_context(_connect(self.client)) if isinstance(self.client, str) else self.client
                pool = client.get_executor(pure=False)
                stack.callback(pool.shutdown, wait=False)
                yield pool, lambda: 2 * max(sum(client.nthreads().values()), 1)


def _drain(
    executor: Executor, window: Callable[[], int], function: Callable[..., Any], tasks: Iterator[tuple[Any, Task]]
) -> Any:
    """Yields outcomes, and returns the tasks that were lost with a broken pool."""
    running: dict[Future[Any], tuple[Any, Task]] = {}
    lost: list[tuple[Any, Task]] = []
    while True:
        for key, task in itertools.islice(tasks, 0 if lost else max(window() - len(running), 0)):
            try:
                running[executor.submit(attempt, function, *task)] = key, task
            except BrokenExecutor:
                lost.append((key, task))
        if not running:
            return lost
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            key, task = running.pop(future)
            if isinstance(future.exception(), BrokenExecutor):
                lost.append((key, task))
            else:
                yield key, future.exception() or future.result()


def attempt(function: Callable[..., Any], *task: Any) -> Any:
    try:
        return function(*task)
    except Exception as error:  # one bad task must not stop the rest
        return error


def _shut_down(pool: loky.ProcessPoolExecutor) -> None:
    """After a kill, loky leaves a thread waiting to send a large task, which holds that task and the semaphores."""
    tasks = pool._call_queue
    pool.shutdown(kill_workers=True)
    tasks._reader.close()  # the last reader, so the send fails
    if tasks._thread is not None:
        tasks._thread.join(timeout=5)


def _follow_parent(pid: int, folder: str) -> None:
    """Leave Ctrl-C to the parent, and leave no orphan or file if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = psutil.Process(pid)  # a launcher may stand between the two, as in a Windows venv

    def watch() -> None:
        while is_alive(parent):
            time.sleep(0.5)
        for child in psutil.Process().children(recursive=True):
            child.kill()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise EngineError('A scheduler needs Dask: install jmstan with its extra, pip install ".[dask]".') from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EngineError(f"Cannot reach the Dask scheduler at {address}: {error}") from None
