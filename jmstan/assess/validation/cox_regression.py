"""A stratified Cox regression on plain arrays, with Efron's handling of ties."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from jmstan.support.arrays import Array, pairs
from jmstan.support.risk_sets import RiskSets

# A normal prior on each coefficient, per SD of its feature. It keeps those of a level without events, or of
# collinear features, finite, and is too wide to shrink any other.
PRIOR_SD = 10.0
# Converged: one more Newton step would move the estimate by less than this many standard errors.
TOLERANCE = 1e-3
# A trial step is kept short, so that it cannot reach relative hazards that swamp the running sums.
LONGEST_STEP = 2.0


class NotEstimableError(Exception):
    """The data do not determine the coefficients. The message says why."""


@dataclass(frozen=True)
class PartialLikelihood:
    """Rows at risk over (start, stop]. It has one term for each event, in order of stratum and time."""

    features: Array  # (rows, coefficients), standardised
    stratum: Array
    start: Array
    stop: Array
    event: Array

    @cached_property
    def terms(self) -> Array:
        """Each term's stratum and time, as `pairs`."""
        return np.sort(pairs(self.stratum, self.stop)[self.event])

    def maximise(self) -> Array:
        estimate = np.zeros(self.features.shape[1])
        if not len(estimate) or not len(self.terms):
            return estimate
        options = {"max_trust_radius": LONGEST_STEP}
        estimate = optimize.minimize(
            self._loss, estimate, method="trust-exact", jac=True, hess=self._information, options=options
        ).x
        if self._separates(estimate):
            raise NotEstimableError("the covariates separate the training events perfectly")
        gradient = self._loss(estimate)[1]
        if not 0 <= gradient @ np.linalg.solve(self._information(estimate), gradient) < TOLERANCE**2:
            raise NotEstimableError("the Cox regression did not converge")
        return estimate

    def jumps(self, estimate: Array) -> Array:
        """Each term's step in the cumulative hazard at features of zero."""
        return 1 / self._sums(self.relative_hazard(self.features, estimate))

    @staticmethod
    def relative_hazard(features: Array, estimate: Array) -> Array:
        return np.exp(np.minimum(features @ estimate, 500))

    def _loss(self, estimate: Array) -> tuple[float, Array]:
        _, totals, means = self._moments(estimate)
        observed, prior = self.features[self.event].sum(axis=0), estimate / PRIOR_SD**2
        return np.log(totals).sum() - (observed - prior / 2) @ estimate, means.sum(axis=0) - observed + prior

    def _information(self, estimate: Array) -> Array:
        relative, totals, means = self._moments(estimate)
        tie, share = self._ties
        exposure = self._sets.over_rows(1 / totals)
        exposure[self.event] -= np.bincount(tie, share / totals)[self._sets.last[self.event]]
        squares = (self.features.T * relative * exposure) @ self.features
        return squares - means.T @ means + np.eye(len(estimate)) / PRIOR_SD**2

    def _moments(self, estimate: Array) -> tuple[Array, Array, Array]:
        """The rows' relative hazards, each term's total of them, and its mean features under those weights."""
        relative = self.relative_hazard(self.features, estimate)
        totals = self._sums(relative)
        return relative, totals, np.column_stack([self._sums(relative * x) / totals for x in self.features.T])

    def _sums(self, values: Array) -> Array:
        """Over each term's risk set. Efron: the kth of d tied events leaves out k / d of those events' values."""
        tie, share = self._ties
        return self._sets.sums(values) - share * np.bincount(self._sets.last[self.event], values[self.event])[tie]

    def _separates(self, estimate: Array) -> bool:
        """Whether every event ranks above all who outlive it, so that the likelihood rises without end."""
        first, last, linear = self._sets.first, self._sets.last, self.features @ estimate
        for row in np.flatnonzero(self.event):
            outlive = (first < last[row]) & (last - self.event >= last[row])
            if (linear[outlive] >= linear[row]).any():
                return False
        return True

    @cached_property
    def _sets(self) -> RiskSets:
        return RiskSets.of(self.terms, self.stratum, self.start, self.stop)

    @cached_property
    def _ties(self) -> tuple[Array, Array]:
        """For each term: where its run of tied terms ends, and the share of that run which comes before it."""
        first, last = (np.searchsorted(self.terms, self.terms, side) for side in ("left", "right"))
        return last, (np.arange(len(first)) - first) / (last - first)
