"""A stratified Cox regression on plain arrays, with Efron's handling of ties, and Fine and Gray's variant."""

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
    weight: Array | float = 1.0
    prior_sd: float = PRIOR_SD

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
            self.loss, estimate, method="trust-exact", jac=True, hess=self.information, options=options
        ).x
        if self.prior_sd >= PRIOR_SD and self._separates(estimate):
            raise NotEstimableError("the covariates separate the training events perfectly")
        gradient = self.loss(estimate)[1]
        if not 0 <= gradient @ np.linalg.solve(self.information(estimate), gradient) < TOLERANCE**2:
            raise NotEstimableError("the Cox regression did not converge")
        return estimate

    def jumps(self, estimate: Array) -> Array:
        """Each term's step in the cumulative hazard at features of zero."""
        return self._counts / self.sums(self.weight * self.relative_hazard(self.features, estimate))

    @staticmethod
    def relative_hazard(features: Array, estimate: Array) -> Array:
        return np.exp(np.minimum(features @ estimate, 500))

    def loss(self, estimate: Array) -> tuple[float, Array]:
        """Minus the log of likelihood times prior, and its gradient."""
        _, totals, means = self.moments(estimate)
        observed, prior = (self.weight * self.event) @ self.features, estimate / self.prior_sd**2
        value = self._counts @ np.log(totals) - (observed - prior / 2) @ estimate
        return value, self._counts @ means - observed + prior

    def information(self, estimate: Array) -> Array:
        relative, totals, means = self.moments(estimate)
        squares = (self.features.T * relative * self.over_rows(self._counts / totals)) @ self.features
        return squares - (means.T * self._counts) @ means + np.eye(len(estimate)) / self.prior_sd**2

    def moments(self, estimate: Array) -> tuple[Array, Array, Array]:
        """The rows' weighted relative hazards, each term's total of them, and its mean features under them."""
        relative = self.weight * self.relative_hazard(self.features, estimate)
        totals = self.sums(relative)
        means = np.array([self.sums(relative * x) / totals for x in self.features.T])
        return relative, totals, means.reshape(-1, len(totals)).T

    def sums(self, values: Array) -> Array:
        """Over each term's risk set. Efron: the kth of d tied events leaves out k / d of those events' values."""
        tie, share = self._ties
        return self._sets.sums(values) - share * np.bincount(self._sets.last[self.event], values[self.event])[tie]

    def over_rows(self, values: Array) -> Array:
        """For each row, the sum of the values of the terms for which it is at risk."""
        (tie, share), total = self._ties, self._sets.over_rows(values)
        total[self.event] -= np.bincount(tie, share * values)[self._sets.last[self.event]]
        return total

    def at_events(self, values: Array) -> Array:
        """For each row with an event, its weight times the mean value of the terms at its time."""
        tie, own, result = self._ties[0], self._sets.last[self.event], np.zeros(len(self.stop))
        result[self.event] = np.bincount(tie, values)[own] / np.bincount(tie)[own]
        return self.weight * result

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

    @cached_property
    def _counts(self) -> Array:
        """For each term: the mean weight of the events at its time."""
        tie, weight = self._ties[0], (self.weight * self.event)[self.event]
        return np.bincount(self._sets.last[self.event], weight)[tie] / np.bincount(tie)[tie]


@dataclass(frozen=True, kw_only=True)
class FineGray(PartialLikelihood):
    """A row with a competing event stays at risk, weighted by its chance of not having been censored since."""

    competing: Array
    uncensored: Array  # for a row with any event: the chance of not being censored before it

    def sums(self, values: Array) -> Array:
        return super().sums(values) + self._remaining * self._afterwards.sums(values * self._scale)

    def over_rows(self, values: Array) -> Array:
        return super().over_rows(values) + self._scale * self._afterwards.over_rows(values * self._remaining)

    @cached_property
    def _afterwards(self) -> RiskSets:
        return RiskSets.of(self.terms, self.stratum, self.stop, np.full(len(self.stop), np.inf))

    @cached_property
    def _remaining(self) -> Array:
        return self.uncensored[self.event][np.argsort(pairs(self.stratum, self.stop)[self.event])]

    @cached_property
    def _scale(self) -> Array:
        return self.competing / self.uncensored


@dataclass(frozen=True)
class CoxFit:
    """An estimate, with each row's influence: the derivative by the log of that row's weight."""

    likelihood: PartialLikelihood
    estimate: Array

    @cached_property
    def jumps(self) -> Array:
        return self.likelihood.jumps(self.estimate)

    @cached_property
    def covariance(self) -> Array:
        return np.linalg.inv(self.likelihood.information(self.estimate))

    @cached_property
    def influence(self) -> Array:
        """(rows, coefficients)."""
        cox, (relative, _, means) = self.likelihood, self._moments
        scores = cox.features * (cox.weight * cox.event - relative * cox.over_rows(self.jumps))[:, None]
        for score, mean in zip(scores.T, means.T, strict=True):
            score += relative * cox.over_rows(self.jumps * mean) - cox.at_events(mean)
        return scores @ self.covariance

    def hazard_influence(self, shares: Array | float) -> Array:
        """On the sum of the jumps, each times its share."""
        cox, (relative, totals, means) = self.likelihood, self._moments
        direct = cox.at_events(shares / totals) - relative * cox.over_rows(shares * self.jumps / totals)
        return direct - self.influence @ ((shares * self.jumps) @ means)

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        return self.likelihood.moments(self.estimate)


def whitening(features: Array) -> Array:
    """The matrix that makes centred features uncorrelated with variance one, and drops the redundant ones."""
    variances, axes = np.linalg.eigh(features.T @ features / len(features))
    kept = variances > 1e-10 * variances.max(initial=0)
    return axes[:, kept] / np.sqrt(variances[kept])
