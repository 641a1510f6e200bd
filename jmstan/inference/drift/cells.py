"""The ragged layout of the paths in Stan; stan_models/fast/data/drifts.stan explains it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jmstan.data.cohort import Cohort
from jmstan.model.drift import PathSignal
from jmstan.model.frozen import FrozenModel
from jmstan.support.arrays import Array, ranges

ROUND_OFF = 1e-10


class Terms(NamedTuple):
    """A signal as the sum of a few products at each point."""

    cells: Array  # (products, points)
    loadings: Array
    is_area: bool  # whether they read the path's running area, in place of its values


@dataclass(frozen=True)
class Cells:
    needed: Array  # by subject: how many values its path has
    gaps: Array  # between the knots

    @classmethod
    def of(cls, frozen: FrozenModel, cohort: Cohort) -> Cells:
        last = cohort.follow_up.exit.copy()
        for visits in cohort.markers if frozen.drifts else ():
            np.maximum.at(last, visits.measurements.subject, visits.time)
        return cls.until(frozen, last)

    @classmethod
    def until(cls, frozen: FrozenModel, time: Array) -> Cells:
        if not frozen.drifts:
            return cls(np.empty(0, int), np.empty(0))
        return cls(frozen.drifts[0].needed(time), frozen.drifts[0].gaps)

    def __len__(self) -> int:
        return len(self.knot)

    @cached_property
    def counts(self) -> Array:
        return (self.needed[:, None] > np.arange(len(self.gaps))).sum(axis=0)

    @cached_property
    def knot(self) -> Array:
        return np.repeat(np.arange(len(self.gaps)), self.counts)

    @cached_property
    def subject(self) -> Array:
        return np.argsort(-self.needed, kind="stable")[ranges(0 * self.counts, self.counts)[0]]

    @cached_property
    def index(self) -> Array:
        """(subjects, knots), with len(self) after a path's end."""
        index = np.full((len(self.needed), len(self.gaps)), len(self))
        index[self.subject, self.knot] = np.arange(len(self))
        return index

    @property
    def areas(self) -> Array:
        return (self.gaps + np.append(self.gaps, 0)[1:]) / 2

    def terms(self, path: PathSignal, more: Cells | None = None) -> Terms:
        """`more` are the cells of further subjects, which follow these."""
        index = np.vstack([self.index, len(self) + more.index]) if more else self.index
        loadings = path.loadings.copy()
        loadings.eliminate_zeros()
        if is_area := np.diff(loadings.indptr).max(initial=0) > 2:
            per_area = loadings.toarray() / self.areas
            steps = -np.diff(per_area, append=0)
            loadings = sparse.csr_array(steps * (abs(steps) > ROUND_OFF * abs(per_area).max(axis=1, keepdims=True)))
        term, point = ranges(0 * loadings.indptr[1:], np.diff(loadings.indptr))
        shape = (max(term.max(initial=0) + 1, 2), len(path.subject))
        cells, weights = np.zeros(shape, int), np.zeros(shape)
        cells[term, point], weights[term, point] = index[path.subject[point], loadings.indices], loadings.data
        return Terms(cells, weights, bool(is_area))
