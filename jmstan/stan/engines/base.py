"""What an engine does: gradients and NUTS, for a Stan program whose only parameter is the vector `u`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Protocol

import numpy as np

from jmstan.stan.schema import schema_of, to_json
from jmstan.stan.source import FAST
from jmstan.support.arrays import Array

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
    paths: Array

    @classmethod
    def from_columns(cls, names: Sequence[str], values: Array, statistics: Mapping[str, Array]) -> Run:
        columns, start = {}, 0
        for variable, elements in groupby(name.partition("[")[0] for name in names):
            columns[variable] = slice(start, start := start + len(list(elements)))
        position, theta, effects = (values[:, :, columns[variable]] for variable in ("u", "theta", "b"))
        paths = values[:, :, columns.get("path", slice(0))]  # an empty vector has no columns
        return cls(position, theta, effects, {new: np.array(statistics[old]) for old, new in STATISTICS.items()}, paths)


class Target(Protocol):
    """A program with its data."""

    def gradients(self, points: Array) -> tuple[Array, Array]:
        """The log density and its gradient at each row; -inf where it is undefined."""

    def sample(self, start: Array, settings: Nuts) -> Run:
        """One chain from each row."""


Engine = Callable[[Mapping[str, Any]], AbstractContextManager[Target]]


def as_json(data: Mapping[str, Any]) -> str:
    """The fast program's data, checked against its data block."""
    return to_json(schema_of(FAST).checked(data)).decode()
