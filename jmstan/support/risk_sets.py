"""Sums over the risk sets of a stratified Cox model, at a cost that is linear in the rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from jmstan.support.arrays import Array, pairs


def spans(times: Array, stratum: Array, start: Array, stop: Array) -> tuple[Array, Array]:
    """The first and the last (exclusive) of the sorted (stratum, time) `pairs` within each row's (start, stop]."""
    return np.searchsorted(times, pairs(stratum, start), "right"), np.searchsorted(times, pairs(stratum, stop), "right")


@dataclass(frozen=True)
class RiskSets:
    times: Array  # sorted `pairs` of stratum and time
    first: Array
    last: Array

    @classmethod
    def of(cls, times: Array, stratum: Array, start: Array, stop: Array) -> RiskSets:
        return cls(times, *spans(times, stratum, start, stop))

    def sums(self, values: Array) -> Array:
        """At each time, the sum of the values of the rows at risk."""
        return self._running(self._changes @ values, -1)

    def over_rows(self, increments: Array) -> Array:
        """For each row, the sum of the increments of the times at which it is at risk."""
        return self._changes.T @ self._running(np.array(increments), 1)

    def _running(self, values: Array, direction: int) -> Array:
        """In place and within strata, or one extreme row would swamp the other strata's sums."""
        for part in np.split(values, np.flatnonzero(np.diff(self.times.real)) + 1):
            np.cumsum(part[::direction], axis=0, out=part[::direction])
        return values

    @cached_property
    def _changes(self) -> sparse.csr_array:
        """(times, rows): going back in time, a row joins at its last time and leaves before its first."""
        rows = np.flatnonzero(self.last > self.first)
        first, stratum = self.first[rows], self.times.real
        late = rows[(first > 0) & (stratum[first - 1] == stratum[first])]
        places = np.r_[self.last[rows], self.first[late]] - 1, np.r_[rows, late]
        signs = np.repeat([1.0, -1.0], [len(rows), len(late)])
        return sparse.csr_array((signs, places), shape=(len(self.times), len(self.first)))
