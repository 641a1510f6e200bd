"""One drifting marker as a weighted linear mixed model, whose effects are the marker's own and then its path."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from jmstan.model.likelihood import MarkerTerm
from jmstan.model.signals import LinearSignal
from jmstan.model.transient import Correlation
from jmstan.support.arrays import Array, sum_by


@dataclass(frozen=True)
class Sums:
    """Products through the errors' inverse correlation, of the loadings U and the columns [e, X]."""

    own: Array  # U'U by subject
    scores: Array  # U'[e, X] by subject
    pooled: Array  # [e, X]'[e, X]
    log_scale: float  # half the log determinant of the correlation


@dataclass(frozen=True)
class WorkingModel:
    """e = X (alpha - alpha0) + U effects + error, whose variance is sigma^2 / weight. Exact for a Gaussian marker."""

    term: MarkerTerm
    size: int
    alpha: Array
    residual: Array
    weight: Array

    @property
    def signal(self) -> LinearSignal:
        assert isinstance(self.term.signal, LinearSignal)
        return self.term.signal

    @cached_property
    def loadings(self) -> sparse.csr_array:
        assert self.signal.path
        return sparse.hstack([sparse.csr_array(self.signal.random), self.signal.path.loadings], format="csr")

    @cached_property
    def by_subject(self) -> sparse.csr_array:
        """The loadings with columns of its own for each subject."""
        loadings, width = self.loadings, self.loadings.shape[1]
        columns = np.repeat(self.signal.subject, np.diff(loadings.indptr)) * width + loadings.indices
        return sparse.csr_array((loadings.data, columns, loadings.indptr), (len(self.residual), self.size * width))

    @cached_property
    def _columns(self) -> Array:
        return np.asfortranarray(np.column_stack([self.loadings.toarray(), self.residual, self.signal.fixed]))

    def correlation(self, share: float, reach: float) -> Correlation:
        return Correlation(self.signal.subject, self.term.time, share, reach)

    def sums(self, share: float = 0.0, reach: float = 1.0) -> Sums:
        width, columns = self.loadings.shape[1], self._columns
        if self.term.transient:
            correlation = self.correlation(share, reach)
            solved, log_scale = correlation.solve(columns), correlation.log_scale.sum()
        else:
            solved, log_scale = columns * self.weight[:, None], 0.0
        both = (self.by_subject.T @ solved).reshape(self.size, width, -1)
        return Sums(both[:, :, :width], both[:, :, width:], columns[:, width:].T @ solved[:, width:], float(log_scale))

    def errors(self, change: Array, effects: Array) -> Array:
        """(visits, draws), from alpha - alpha0 and the (subjects, effects, draws) effects."""
        own = self.by_subject @ effects.reshape(-1, effects.shape[2])
        return self.residual[:, None] - self.signal.fixed @ change - own

    def squares(self, errors: Array, share: float, reach: float) -> tuple[Array, float]:
        """The errors' (subjects, draws) squared lengths under one correlation, and its `log_scale`."""
        correlation = self.correlation(share, reach)
        squares = sum_by(self.signal.subject, correlation.whiten(errors) ** 2, self.size)
        return squares, float(correlation.log_scale.sum())
