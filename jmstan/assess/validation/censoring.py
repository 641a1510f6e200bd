"""Censoring weights that differ between subjects: from a Cox model of leaving, or as the user gives them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from jmstan.assess.validation.cox_regression import CoxFit, NotEstimableError, PartialLikelihood, whitening
from jmstan.support.arrays import Array, last_rows
from jmstan.support.errors import InputError

# The default keeps Kaplan-Meier's weights unless a likelihood-ratio test rejects them at this level.
LEVEL = 0.05
# A few censorings must not earn extreme weights: this is the prior SD of a log hazard ratio per SD.
PRIOR_SD = 1.0
# Nor must one wild value: features count up to this many SDs from their mean.
FURTHEST = 4.0
STEPS = 40
LEAST_SHORTFALL = 0.1
MOST_LEVELS = 30


@dataclass(frozen=True, eq=False)
class SubjectWeights:
    """Weights that are taken as known. They have mean one, and are zero for those censored in the window."""

    weights: Array

    name = "given"

    @classmethod
    def given(cls, weights: Array, censored: Array) -> SubjectWeights:
        used = weights[~censored]
        if (wrong := ~(np.isfinite(used) & (used > 0))).any():
            raise InputError(
                f"weights must be positive for everyone at risk whose outcome is known, but {wrong.sum():,} are "
                "missing, infinite or not positive. Only those censored within the window may have 0."
            )
        if len(used) and used.max() <= 1 and np.ptp(used):
            raise InputError("No weight is above 1, so these look like chances of staying. Give their inverses.")
        return cls(np.where(censored, 0, weights) * len(weights) / (used.sum() or 1))

    def influence(self, terms: Array) -> Array:
        """Each subject's influence on a statistic whose derivative by each log weight is `terms`."""
        return terms - self.weights * terms.mean()

    def mean_among(self, rows: Array, values: Array) -> float:
        weights = self.weights[rows]
        return float(weights @ values[rows] / weights.sum()) if weights.any() else np.nan

    def influence_among(self, rows: Array, values: Array) -> Array:
        terms, weights = np.zeros(len(values)), self.weights[rows]
        terms[rows] = weights * (values[rows] - self.mean_among(rows, values)) / (weights.sum() or 1)
        return self.influence(terms)


@dataclass(frozen=True)
class Periods:
    """What is known of each subject from a time on, by subject and time. A subject's first row holds from the start."""

    subject: Array
    time: Array
    features: Array


@dataclass(frozen=True, eq=False)
class CoxWeights(SubjectWeights):
    """One over the chance of staying until the outcome is known, given the features so far (Robins and Finkelstein)."""

    fit: CoxFit
    subject: Array  # of each of the regression's rows

    name = "Cox"

    @classmethod
    def of(cls, ranked: tuple[Array, Array], censored: Array, periods: Periods, always: bool) -> CoxWeights | None:
        """None if there is nothing to model, or, unless `always`, no sign that leaving depends on the features."""
        times, place = ranked
        # On this clock the events at a time come first, then its measurements, and then its censorings.
        exits, subject = 2 * place + censored, periods.subject
        start = np.where(np.diff(subject, prepend=-1), -1, 2 * np.searchsorted(times, periods.time))
        stop = np.minimum(np.where(last_rows(subject), np.inf, np.roll(start, -1)), exits[subject])
        kept = start < stop
        subject, features = subject[kept], _standardised(periods.features[kept])
        if not censored.any() or not features.shape[1]:
            return None
        leaves = censored[subject] & last_rows(subject)
        cox = PartialLikelihood(features, np.zeros(len(subject)), start[kept], stop[kept], leaves, prior_sd=PRIOR_SD)
        try:
            fit = CoxFit(cox, cox.maximise())
        except NotEstimableError:
            raise InputError(
                'The model of leaving did not converge. Give weights=, or censoring="kaplan-meier".'
            ) from None
        gain = 2 * (cox.loss(0 * fit.estimate)[0] - cox.loss(fit.estimate)[0])
        if not always and stats.chi2.sf(gain, len(fit.estimate)) > LEVEL:
            return None
        return cls(_weights(fit, subject, exits, censored), fit, subject)

    @cached_property
    def shortfall(self) -> float:
        """The share that nobody stands for before rescaling, if that is beyond chance. Some were then sure to leave."""
        hazard = np.bincount(self.subject, self._relative * self._exposure)
        raw = np.exp(np.minimum(hazard, np.log(len(hazard)))) * (self.weights > 0)
        missing = 1 - float(raw.mean())
        return missing * (missing > max(LEAST_SHORTFALL, 2 * raw.std() / np.sqrt(len(raw))))

    def influence(self, terms: Array) -> Array:
        """A subject also acts through its part in the regression."""
        terms, cox = super().influence(terms), self.fit.likelihood
        shares = terms[self.subject] * self._relative
        by_row = self.fit.hazard_influence(cox.sums(shares))
        by_row += self.fit.influence @ ((shares * self._exposure) @ cox.features)
        return terms + np.bincount(self.subject, by_row)

    @cached_property
    def _relative(self) -> Array:
        return PartialLikelihood.relative_hazard(self.fit.likelihood.features, self.fit.estimate)

    @cached_property
    def _exposure(self) -> Array:
        return self.fit.likelihood.over_rows(self.fit.jumps)


def as_features(column: pd.Series, is_factor: bool = False) -> list[Array]:
    """Numbers as they are, and an indicator for each of a factor's commonest levels."""
    if pd.api.types.is_numeric_dtype(column) and not is_factor:
        return [column.to_numpy(float, na_value=np.nan)]
    return [(column == level).to_numpy(float, na_value=0) for level in column.value_counts().index[:MOST_LEVELS]]


def _standardised(features: Array) -> Array:
    """A value that is not known yet counts as the mean."""
    features = features[:, np.fmax.reduce(features, initial=-np.inf) > np.fmin.reduce(features, initial=np.inf)]
    scores = np.nan_to_num((features - np.nanmean(features, axis=0)) / np.nanstd(features, axis=0))
    scores = scores.clip(-FURTHEST, FURTHEST)
    scores -= scores.mean(axis=0)
    return scores @ whitening(scores)


def _weights(fit: CoxFit, subject: Array, exits: Array, censored: Array) -> Array:
    """Step by step they are scaled to stand for all who have had no event yet, as Kaplan-Meier's do by themselves.

    Otherwise a group that cannot be followed to the end, such as the latest recruits, would count only by its events.
    """
    cox, size = fit.likelihood, len(exits)
    relative, running = cox.relative_hazard(cox.features, fit.estimate), np.r_[0, np.cumsum(fit.jumps)]
    entered, left = (running[np.searchsorted(cox.terms.imag, time, "right")] for time in (cox.start, cox.stop))
    # Truncation at the root of the size times the mean keeps an estimate consistent (Ionides, 2008).
    largest = np.log(np.sqrt(size) * size / (~censored).sum())
    weights, remaining, open_ = np.zeros(size), float(size), ~censored
    edges = (
        np.quantile(exits[exits < exits.max()], np.arange(1, STEPS) / STEPS, method="lower") if np.ptp(exits) else []
    )
    for edge in [*np.unique(edges), np.inf]:
        now = running[np.searchsorted(cox.terms.imag, edge, "right")]
        hazard = np.bincount(subject, relative * (np.minimum(left, now) - np.minimum(entered, now)))
        raw = np.exp(np.minimum(hazard, largest)) * (open_ | (exits > edge))
        done = open_ & (exits <= edge)
        weights[done] = raw[done] * remaining / (raw.sum() or 1)
        remaining, open_ = remaining - weights[done].sum(), open_ & ~done
    return weights
