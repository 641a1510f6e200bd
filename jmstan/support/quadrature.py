"""Intervals of time, and the points at which a hazard is evaluated to integrate over them."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Self

import numpy as np
from scipy import linalg, special

from jmstan.support.arrays import Array, pairs, ranges, rows_of

# Where an interval starts, in its own lengths, on the scale on which a Weibull's factor is a square.
OFFSETS = np.array([0, 0.03, 0.06, 0.1, 0.15, 0.22, 0.33, 0.5, 0.75, 1.2, 2.0])
_BETWEEN_OFFSETS = 1 - 2 / (2 + OFFSETS[1:] + OFFSETS[:-1])


@dataclass(frozen=True)
class Rows:
    """Parallel arrays, sorted by subject."""

    subject: Array

    def __len__(self) -> int:
        return len(self.subject)

    def take(self, rows: Array, **changes: Array) -> Self:
        taken = {f.name: getattr(self, f.name)[rows] for f in fields(self) if f.name not in changes}
        return replace(self, **taken, **changes)

    def subset(self, chosen: Array) -> Self:
        rows, subject = rows_of(self.subject, chosen)
        return self.take(rows, subject=subject)


@dataclass(frozen=True)
class Intervals(Rows):
    """Spans (start, stop]. The integrals of those with one subject and `slot` are added up."""

    start: Array
    stop: Array
    slot: Array

    @classmethod
    def between(cls, edges: Array) -> Intervals:
        """One slot for each gap in a (subjects, edges) array."""
        subject, slot = np.indices(edges[:, 1:].shape).reshape(2, -1)
        every = cls(subject, edges[:, :-1].ravel(), edges[:, 1:].ravel(), slot)
        return every.take(every.stop > every.start)

    def split(self, subject: Array, time: Array) -> Intervals:
        """Cut each subject's intervals at that subject's times."""
        cuts = np.unique(pairs(subject, time))
        first = np.searchsorted(cuts, pairs(self.subject, self.start), side="right")
        last = np.searchsorted(cuts, pairs(self.subject, self.stop))
        cut, row = ranges(first, last + 1)
        times = np.append(cuts.imag, 0)
        start = np.where(cut == first[row], self.start[row], times[cut - 1])
        return self.take(row, start=start, stop=np.where(cut == last[row], self.stop[row], times[cut]))

    def split_all(self, times: Array) -> Intervals:
        """Cut every subject's intervals at the same sorted times."""
        cut, row = ranges(np.searchsorted(times, self.start, side="right"), np.searchsorted(times, self.stop))
        return self.split(self.subject[row], times[cut]) if len(cut) else self


@dataclass(frozen=True)
class Points(Rows):
    """Times at which to evaluate a hazard. Covariates are read at `as_of`."""

    time: Array
    as_of: Array
    stratum: Array


@dataclass(frozen=True)
class Nodes(Points):
    slot: Array
    weight: Array


@cache
def unit_rule(count: int, power: float = 0.0) -> tuple[Array, Array]:
    """Gauss's nodes and positive weights on (0, 1), exact for x^power times a polynomial."""
    nodes, weights = special.roots_jacobi(count, 0, power)
    return (nodes + 1) / 2, weights / (2 * (nodes + 1) ** power)


@cache
def _squared_rules(count: int) -> tuple[Array, Array]:
    """For each of OFFSETS, Gauss's rule for (offset + x)^2 times a polynomial on (0, 1); and last the plain rule."""
    rules, (x, mass) = [unit_rule(count, 2.0)], unit_rule(count + 1)
    for offset in OFFSETS[1:-1]:
        # Golub and Welsch: this reduction gives the recurrence of the orthogonal polynomials.
        root = np.sqrt(mass) * (offset + x)
        recurrence = linalg.hessenberg(np.block([[0, root], [root[:, None], np.diag(x)]]))[1:-1, 1:-1]
        nodes, vectors = np.linalg.eigh(recurrence)
        rules.append((nodes, (root @ root) * (vectors[0] / (offset + nodes)) ** 2))
    table = np.array([*rules, unit_rule(count)])
    return table[:, 0], table[:, 1]


def gauss_nodes(intervals: Intervals, stratum: Array, count: int, shape: Array | None = None) -> Nodes:
    """Nodes for a smooth integrand, or with `shape` for one that holds the factor t^(shape - 1).

    Plain Gauss-Legendre misses that factor near zero. In y = t^(shape / 3) it is simply y^2, which also
    damps the error when the shape is only roughly known.
    """
    start, stop = intervals.start[:, None], intervals.stop[:, None]
    fraction, weight = unit_rule(count)
    if shape is None:
        time, weight = start + (stop - start) * fraction, (stop - start) * weight
    else:
        power = 3 / shape[:, None]
        low = (start / stop) ** (1 / power)
        nearest = np.searchsorted(_BETWEEN_OFFSETS, low[:, 0])
        fraction, weight = (rules[nearest] for rules in _squared_rules(count))
        y = low + (1 - low) * fraction
        time = stop * y**power
        weight = weight * (1 - low) * power * time / y
    subject, slot, stratum, as_of = (
        np.repeat(x, count) for x in (intervals.subject, intervals.slot, stratum, (start + stop).ravel() / 2)
    )
    return Nodes(subject, time.ravel(), as_of, stratum, slot, weight.ravel())
