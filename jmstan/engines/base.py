"""What an engine does: gradients and NUTS, for a Stan program whose only parameter is the vector `u`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import orjson

from jmstan.arrays import Array
from jmstan.errors import EngineError

# Stan's names for the sampler's statistics, and ArviZ's.
STATISTICS = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "divergent__": "diverging",
    "energy__": "energy",
}


@dataclass(frozen=True)
class Nuts:
    """One run with the unit metric. The step size adapts during `warmup`, towards `target_accept`."""

    draws: int
    step_size: float
    seed: int
    warmup: int = 0
    target_accept: float = 0.8
    max_depth: int = 10
    cores: int = 1


@dataclass(frozen=True)
class Run:
    """Arrays of (chains, draws, ...)."""

    position: Array
    theta: Array
    effects: Array
    statistics: Mapping[str, Array]

    @classmethod
    def from_columns(cls, names: Sequence[str], values: Array, statistics: Mapping[str, Array]) -> Run:
        def span(first: str, following: str) -> Array:
            return values[:, :, names.index(first) : names.index(following)]

        renamed = {ours: np.array(statistics[theirs]) for theirs, ours in STATISTICS.items()}
        return cls(span("u[1]", "free[1]"), span("theta[1]", "root[1,1]"), span("b[1,1]", "log_change"), renamed)


class Target(Protocol):
    """A program with its data."""

    def gradients(self, points: Array) -> tuple[Array, Array]:
        """The log density and its gradient at each row; -inf where it is undefined."""

    def sample(self, start: Array, settings: Nuts) -> Run:
        """One chain from each row."""


Engine = Callable[[Mapping[str, Any]], AbstractContextManager[Target]]


def as_json(data: Mapping[str, Any]) -> str:
    """The standard library would take several times the time and memory."""
    text = orjson.dumps(data, default=np.ascontiguousarray, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    if "null" in text:
        raise EngineError("The rough fit that starts the chains is not finite. Check the data for wild values.")
    return text
