"""A program and its data in stanli. Import it only through `stanli_engine`, which knows the threads that may."""

from __future__ import annotations

import hashlib
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import stanli

from jmstan.stan.engines.base import STATISTICS, Nuts, Run
from jmstan.support.arrays import Array
from jmstan.support.errors import EngineError
from jmstan.support.storage import cache_folder, replacing


@cache
def _translated(source: str) -> str:
    """stanli's form of the program. Making it takes a sixth of a small fit, so it is kept if the cache allows."""
    name = f"stanli-{hashlib.sha256(f'{stanli.__version__} {source}'.encode()).hexdigest()[:20]}.mir"
    with suppress(OSError):
        return (cache_folder() / name).read_text(encoding="utf-8")
    program = stanli.stan_to_mir(source)
    with suppress(OSError), replacing(cache_folder() / name) as temporary:
        temporary.write_text(program, encoding="utf-8")
    return program


@contextmanager
def _keeping_interrupts() -> Iterator[None]:
    """stanli loses a Ctrl-C that comes after its last poll, or in a finaliser. Python's wake-up socket sees it."""
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        previous = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
        writer.close()
        if signal.SIGINT in reader.recv(4096):
            signal.raise_signal(signal.SIGINT)


class StanliTarget:
    def __init__(self, source: str, data: str) -> None:
        self.model = stanli.Model(mir=_translated(source), data=data)

    def __enter__(self) -> StanliTarget:
        return self

    def __exit__(self, *_: object) -> None:
        # A large cohort's model is large, and the caller's name for it outlives the block.
        with _keeping_interrupts():
            del self.model

    def gradients(self, points: Array) -> tuple[Array, Array]:
        heights, gradients = np.full(len(points), -np.inf), np.zeros(points.shape)
        for row, point in enumerate(points):
            with suppress(RuntimeError):
                heights[row], gradients[row] = self.model.log_prob_grad(point)
        return np.fmax(heights, -np.inf), gradients

    @_keeping_interrupts()
    def sample(self, start: Array, settings: Nuts) -> Run:
        try:
            fit = self.model.sample(
                chains=len(start),
                inits=start,
                seed=settings.seed,
                warmup=settings.warmup,
                samples=settings.draws,
                metric="unit_e",
                step_size=settings.step_size,
                adapt_engaged=settings.warmup > 0,
                delta=settings.target_accept,
                max_depth=settings.max_depth,
                parallel_chains=settings.cores,
                refresh=0,
            )
        except RuntimeError as error:
            raise EngineError(f"Stan could not sample: {error}") from None
        statistics = {name: fit[name].reshape(len(start), -1) for name in STATISTICS}
        return Run.from_columns(fit.names, fit.draws(), statistics)
