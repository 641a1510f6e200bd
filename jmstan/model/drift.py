"""A marker's drift: dW = -W / range dt + omega dB from W(0) = 0, taken as linear between knots."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from jmstan.model.transient import Transient
from jmstan.support.arrays import Array, Parameters, at_most, count_draws


@dataclass(frozen=True)
class PathSignal:
    """A linear function of its subject's path at each point."""

    subject: Array
    loadings: sparse.csr_array  # (points, the path's values)
    effects: slice

    def evaluate(self, effects: Array) -> Array:
        """(points, ...) from (subjects, effects, ...)."""
        if effects.shape[1] < self.effects.stop:
            raise LookupError("These effects lack the drift's path.")
        loadings, width = self.loadings, effects.shape[1]
        columns = np.repeat(self.subject, np.diff(loadings.indptr)) * width + self.effects.start + loadings.indices
        mixer = sparse.csr_array((loadings.data, columns, loadings.indptr), (len(self.subject), len(effects) * width))
        flat = effects.reshape(len(effects) * width, int(np.prod(effects.shape[2:])))
        return (mixer @ flat).reshape(len(self.subject), *effects.shape[2:])

    def take(self, rows: Array, subject: Array) -> PathSignal:
        return replace(self, subject=subject, loadings=self.loadings[rows])

    def times(self, factor: Array) -> PathSignal:
        return replace(self, loadings=sparse.csr_array(self.loadings.multiply(factor[:, None])))


@dataclass(frozen=True)
class Drift:
    """A path is W at each knot after the first, which is time 0. It follows the ordinary effects in `effects`."""

    marker: str
    knots: tuple[float, ...]
    first_effect: int
    fixed_range: float | None = None
    transient: Transient | None = None

    def __len__(self) -> int:
        return len(self.knots) - 1

    @property
    def effects(self) -> slice:
        return slice(self.first_effect, self.first_effect + len(self))

    @property
    def name(self) -> str:
        return f"{self.marker}.drift"

    @property
    def range_name(self) -> str:
        return f"{self.marker}.drift_range"

    @cached_property
    def gaps(self) -> Array:
        return np.diff(self.knots)

    def rate(self, parameters: Parameters) -> Array:
        """Of the pull back to zero."""
        fixed = self.fixed_range
        return 1 / (parameters[self.range_name] if fixed is None else np.full(count_draws(parameters), fixed))

    def variance(self, parameters: Parameters, time: Array) -> Array:
        """(times, draws): what the walk gains in that much time."""
        time = time[:, None]
        return parameters[self.name] ** 2 * time * special.exprel(-2 * time * self.rate(parameters))

    def steps(self, parameters: Parameters) -> tuple[Array, Array]:
        """Each value is `decay` times the last plus a Gaussian with `sd`; both are (values, draws)."""
        return np.exp(-self.gaps[:, None] * self.rate(parameters)), np.sqrt(self.variance(parameters, self.gaps))

    def precision(self, parameters: Parameters) -> Array:
        """(draws, values, values)."""
        decay, sd = (x.T[:, :, None] for x in self.steps(parameters))
        root = (np.eye(len(self)) - decay * np.eye(len(self), k=-1)) / sd
        return root.mT @ root

    def log_density(self, parameters: Parameters, effects: Array) -> Array:
        """(subjects, particles, draws)."""
        (decay, sd), path = self.steps(parameters), effects[:, self.effects]
        squares = (path[:, 0] / sd[0]) ** 2
        for k in range(1, len(self)):
            squares += ((path[:, k] - decay[k] * path[:, k - 1]) / sd[k]) ** 2
        return -0.5 * squares - np.log(sd * np.sqrt(2 * np.pi)).sum(axis=0)

    def draw(self, rng: np.random.Generator, parameters: Parameters, subjects: int) -> Array:
        """(subjects, values, 1, draws)."""
        empty = np.zeros((subjects, len(self), 1, count_draws(parameters)))
        return self.continued(rng, parameters, empty, np.zeros(subjects, int))

    def continued(self, rng: np.random.Generator, parameters: Parameters, path: Array, known: Array) -> Array:
        """In place: (subjects, values, particles, draws) paths drawn anew after each subject's `known` values."""
        decay, sd = self.steps(parameters)
        for k in range(len(self)):
            who = np.flatnonzero(known <= k)
            step = sd[k] * rng.standard_normal((len(who), *path.shape[2:]))
            path[who, k] = step + decay[k] * path[who, k - 1] if k else step
        return path

    def needed(self, time: Array) -> Array:
        """How many of a path's values it takes to reach each time; at least one."""
        if not at_most(time, self.knots[-1]).all():
            raise LookupError(f"The drift's knots end at {self.knots[-1]:g}, before {time.max():g}.")
        return np.clip(np.searchsorted(self.knots, time), 1, len(self))

    def value(self, subject: Array, time: Array) -> PathSignal:
        right, fraction = self._place(time)
        return self._signal(subject, self._pairs(right, 1 - fraction, fraction))

    def area(self, subject: Array, time: Array) -> PathSignal:
        """The integral from 0, by trapezoids."""
        right, fraction = self._place(time)
        half = self.gaps / 2
        whole = self._pairs(np.arange(1, len(self) + 1), half, half).toarray()
        before = sparse.csr_array(np.cumsum(whole, axis=0) - whole)[right - 1]
        part = half[right - 1] * fraction
        return self._signal(subject, before + self._pairs(right, part * (2 - fraction), part * fraction))

    def _place(self, time: Array) -> tuple[Array, Array]:
        """The knot that ends each time's interval, and how far through that interval the time is."""
        right = self.needed(time)
        return right, (np.maximum(time, 0) - np.array(self.knots)[right - 1]) / self.gaps[right - 1]

    def _pairs(self, right: Array, on_left: Array, on_right: Array) -> sparse.csr_array:
        entries = (np.c_[on_left, on_right].ravel(), np.c_[right - 1, right].ravel(), 2 * np.arange(len(right) + 1))
        return sparse.csr_array(entries, (len(right), len(self.knots)))[:, 1:]

    def _signal(self, subject: Array, loadings: sparse.csr_array) -> PathSignal:
        return PathSignal(subject, loadings, self.effects)


def even_knots(start: float, end: float, count: int) -> tuple[float, ...]:
    """`count` even intervals up to `end`. If nobody is seen until `start`, one more leads there from 0."""
    is_late = start > (end - start) / count
    return (0.0,) * bool(is_late) + tuple(np.linspace(start * is_late, end, count + 1).tolist())


def reaching(knots: tuple[float, ...], time: float) -> tuple[float, ...]:
    """The knots, carried on at their last spacing until they cover `time`."""
    gap = knots[-1] - knots[-2]
    more = 0 if at_most(time, knots[-1]) else int(np.ceil((time - knots[-1]) / gap))
    return (*knots, *(knots[-1] + gap * np.arange(1, more + 1)).tolist())
