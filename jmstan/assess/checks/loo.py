"""Leave-one-subject-out cross-validation by Pareto-smoothed importance sampling, and model comparison."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from jmstan.assess.checks.baseline import baseline_steps
from jmstan.assess.checks.imputations import mean_table, parts_of
from jmstan.components.baselines import Cox, Piecewise
from jmstan.components.baselines.base import MOST_CUTS, inner_quantiles
from jmstan.data.cohort import Cohort, FollowUp
from jmstan.inference.result import Result
from jmstan.model.entry import Entrants, before_entry
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import Hazard
from jmstan.model.likelihood import Likelihood
from jmstan.predict.particles import Sampler, particles_by_chunk
from jmstan.predict.proposal import propose
from jmstan.support.arrays import (
    Array,
    Parameters,
    average_draws,
    batches,
    count_draws,
    last_rows,
    select_draws,
    spread,
    sum_by,
)
from jmstan.support.errors import InputError, check_names, listing
from jmstan.support.quadrature import Intervals
from jmstan.support.running import one_blas_thread

# Every subject gets the first number of draws, and one with more influence than this the second.
DRAWS = (250, 1000)
SMALL_P_LOO, SMALL_K = 0.05, 0.4
PARTICLES = (32, 256)
LARGEST_VARIANCE = 0.1
LEAST_SIGNAL = 0.01  # share of a log density's variance that is kept; a constant one has no Pareto k
SUBJECTS_AT_ONCE = 2000
# The columns of each score's difference from the best, and of that difference's standard error.
SCORES = {
    "elpd": ("elpd_diff", "diff_se"),
    "markers": ("markers_diff", "markers_diff_se"),
    "outcome": ("outcome_diff", "outcome_diff_se"),
    "prognosis": ("prognosis_diff", "prognosis_diff_se"),
}
# Follow-up is cut into so many periods with equal numbers of events. One outcome has little influence, so few draws do.
PERIODS, PROGNOSIS_DRAWS = 4, 100
_COMPUTED: WeakKeyDictionary[Result, Loo] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Loo:
    """`pointwise` has each subject's id, elpd, p_loo and pareto_k; `unreliable` counts the k above `k_limit`.

    Its columns `markers` and `outcome` split the elpd into that of the markers, and of the outcome given them.
    """

    pointwise: pd.DataFrame
    k_limit: float

    @property
    def elpd(self) -> float:
        return float(self.pointwise.elpd.sum(skipna=False))

    @property
    def se(self) -> float:
        return _error_of_sum(self.pointwise.elpd)

    @property
    def markers(self) -> float:
        return float(self.pointwise.markers.sum(skipna=False))

    @property
    def outcome(self) -> float:
        return float(self.pointwise.outcome.sum(skipna=False))

    @property
    def p_loo(self) -> float:
        return float(self.pointwise.p_loo.sum())

    @property
    def unreliable(self) -> int:
        return int((~(self.pointwise.pareto_k <= self.k_limit)).sum())

    def __repr__(self) -> str:
        return (
            f"elpd {self.elpd:.1f} (SE {self.se:.1f}): markers {self.markers:.1f}, outcome {self.outcome:.1f}; "
            f"p_loo {self.p_loo:.1f}; "
            f"Pareto k is above {self.k_limit:.2f} for {self.unreliable} of {len(self.pointwise)} subjects"
        )


def compare(fits: Mapping[str, Result], by: str = "prognosis") -> pd.DataFrame:
    """Rank fits of the same data by LOO, best first. Each score has paired differences from the fit best at it.

    by: one of four log scores. "elpd" is the sum of "markers", which swamps it, and "outcome", which is given all of
        a subject's values, up to its exit. "prognosis" scores the outcome in each quarter of follow-up (by events)
        from the values before that quarter, so it alone tests forecasts, as risks need them.
    """
    check_names("score", [by], SCORES)
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError('compare takes two or more fits by name, as in {"normal": first, "robust": second}.')
    cohorts = [next(parts_of(fit)).training() for fit in fits.values()]
    data = {_modelled(fit.frozen.spaced(cohort)) for fit, cohort in zip(fits.values(), cohorts, strict=True)}
    if len(data) > 1:
        raise InputError(
            f"{listing(fits)} do not model the same data. Their subjects, markers, transformations, visits used, "
            "causes and units must be the same for their densities to be compared."
        )
    if not (is_timed := not cohorts[0].follow_up.has_intervals) and by == "prognosis":
        raise InputError(
            'The score "prognosis" needs to know who was event-free at the start of each period, which events within '
            'intervals hide. Pass by="outcome".'
        )
    results = {name: leave_one_out(fit) for name, fit in fits.items()}
    pointwise = {name: result.pointwise.set_index("id") for name, result in results.items()}
    for name, rows in pointwise.items() if is_timed else ():
        rows["prognosis"] = pd.concat(map(prognosis, parts_of(fits[name])), axis=1).mean(axis=1, skipna=False)
    table = pd.DataFrame(index=list(fits))
    for score, (difference, error) in SCORES.items():
        if score == "prognosis" and not is_timed:
            continue
        scores = pd.DataFrame({name: rows[score] for name, rows in pointwise.items()})
        table[score] = scores.sum(skipna=False)
        if score == "elpd":
            table[["se", "p_loo"]] = [(result.se, result.p_loo) for result in results.values()]
        paired = scores.sub(scores[table[score].idxmax()], axis=0)
        table[difference], table[error] = paired.sum(skipna=False), paired.apply(_error_of_sum)
    table.insert(5, "unreliable", [result.unreliable for result in results.values()])
    table.insert(6, "converged", [fit.converged for fit in fits.values()])
    return table.sort_values(by, ascending=False)


def _modelled(cohort: Cohort) -> frozenset[tuple[object, ...]]:
    """Each subject's id, outcome and sums of modelled values. A cause goes by its count, as their order is free."""
    rows = cohort.follow_up
    sums = np.sort(
        [np.bincount(m.measurements.subject, m.measurements.response, len(cohort)) for m in cohort.markers], 0
    )
    cause = np.where(rows.status > 0, np.bincount(rows.status)[rows.status], 0)
    times = rows.entry, rows.survived[last_rows(rows.subject)], rows.exit
    return frozenset(zip(cohort.ids, *np.array([*times, cause, *sums], np.float32), strict=True))


def leave_one_out(fit: Result) -> Loo:
    """Over imputations, each subject's mean scores and its worst Pareto k."""
    if fit not in _COMPUTED:
        each = [_leave_one_out(part) for part in parts_of(fit)]
        pareto_k = np.max([own.pointwise.pareto_k for own in each], axis=0)
        _COMPUTED[fit] = Loo(mean_table(own.pointwise for own in each).assign(pareto_k=pareto_k), each[0].k_limit)
    return _COMPUTED[fit]


def _leave_one_out(fit: Result) -> Loo:
    cohort, flat = fit.training(), fit.draws.flat
    parameters = select_draws(flat, spread(count_draws(flat), DRAWS[-1]))
    elpd, p_loo, pareto_k, outcome = _for_each_subject(fit, parameters, _pointwise)
    table = pd.DataFrame({"id": cohort.ids, "elpd": elpd, "p_loo": p_loo, "pareto_k": pareto_k})
    table["markers"], table["outcome"] = elpd - outcome, outcome
    return Loo(cohort.in_order(table), min(1 - 1 / np.log10(count_draws(parameters)), 0.7))


def prognosis(fit: Result) -> pd.Series:
    """By id, the sum over periods of log p(the outcome in the period | survival and values up to its start)."""
    cohort, flat = fit.training(), fit.draws.flat
    some = select_draws(flat, spread(count_draws(flat), PROGNOSIS_DRAWS))
    frozen, parameters = _with_densities(fit.frozen, cohort, some)
    guide, rng, nodes = (
        average_draws(parameters),
        np.random.default_rng(fit.options.seed),
        max(fit.diagnostics.nodes, 3),
    )
    rows, scores = cohort.follow_up, np.zeros(len(cohort))
    cuts = np.unique(np.quantile(rows.exit[rows.status > 0], np.arange(1, PERIODS) / PERIODS))
    with one_blas_thread():
        for start, stop in itertools.pairwise([0, *cuts, np.inf]):
            at_risk = np.flatnonzero((rows.entry < stop) & (rows.exit > start))
            for first in range(0, len(at_risk), SUBJECTS_AT_ONCE):
                chosen = at_risk[first : first + SUBJECTS_AT_ONCE]
                landmark = np.maximum(start, rows.entry[chosen])
                known = cohort.take(chosen, landmark)
                followed = replace(known, follow_up=_censored(known.follow_up, stop))
                (after, variance), (before, _) = (
                    subject_densities(likelihood, propose(likelihood, guide), parameters, rng)
                    for likelihood in (
                        Likelihood.of_outcomes(frozen, followed, nodes, guide),
                        Likelihood.of_survivors(frozen, known, landmark, nodes, guide),
                    )
                )
                scores[chosen] += array_stats.loo((after - before)[:, None, :])[0] + variance
    return pd.Series(scores, cohort.ids)


def _censored(rows: FollowUp, end: float) -> FollowUp:
    kept = rows.start < end
    cause = np.where(rows.stop <= end, rows.cause, 0)
    return FollowUp(rows.subject[kept], rows.start[kept], np.minimum(rows.stop, end)[kept], cause[kept])


def log_likelihood(fit: Result) -> pd.DataFrame:
    """log p(a subject's markers and outcome | parameters) by id, with a column for every draw."""
    return pd.DataFrame(_for_each_subject(fit, fit.draws.flat, _corrected_densities).T, fit.training().ids)


def _for_each_subject(fit: Result, parameters: Parameters, compute: Callable[[Integrals, Parameters], Array]) -> Array:
    """`compute` gives a column for each subject."""
    cohort, parts = fit.training(), []
    if fit.options.method != "nuts":
        raise InputError('LOO needs the joint posterior, so fit with method="nuts".')
    frozen, parameters = _with_densities(fit.frozen, cohort, parameters)
    guide, rng = average_draws(parameters), np.random.default_rng(fit.options.seed)
    with one_blas_thread():
        for rows in batches(len(cohort), SUBJECTS_AT_ONCE):
            given = frozen, cohort.take(rows), max(fit.diagnostics.nodes, 3), guide
            likelihood, entrants = Likelihood.of_outcomes(*given), Entrants.of(*given)
            entering = replace(likelihood, exposures=before_entry(*given) if entrants else (), events=())
            parts.append(compute(Integrals(likelihood, entering, entrants, guide, rng), parameters))
    return np.concatenate(parts, axis=1)


@dataclass(frozen=True)
class Integrals:
    """Subjects' log densities with their effects integrated out, and the Monte Carlo variance of each."""

    likelihood: Likelihood
    entering: Likelihood  # of the markers, and of survival to a late entry
    entrants: Entrants | None
    guide: Parameters
    rng: np.random.Generator

    def joint(self, chosen: Array, parameters: Parameters) -> tuple[Array, Array]:
        return self._densities(self.likelihood, chosen, parameters)

    def markers(self, chosen: Array, parameters: Parameters) -> tuple[Array, Array]:
        return self._densities(self.entering, chosen, parameters)

    def _densities(self, whole: Likelihood, chosen: Array, parameters: Parameters) -> tuple[Array, Array]:
        part = whole.subset(chosen)
        densities, variance = subject_densities(part, propose(part, self.guide), parameters, self.rng)
        return densities - (self.entrants.log_chance(parameters)[chosen] if self.entrants else 0), variance


def _corrected_densities(integrals: Integrals, parameters: Parameters) -> Array:
    """With the mean and variance over draws that they would have without Monte Carlo noise, which LOO rests on.

    Noise of variance v in an unbiased density lowers the mean of its log by v / 2, and adds v to the variance.
    """
    densities, noise = integrals.joint(np.arange(integrals.likelihood.size), parameters)
    mean, variance = densities.mean(axis=1), densities.var(axis=1)
    shrinkage = np.sqrt(np.maximum(variance - noise, LEAST_SIGNAL * variance) / np.maximum(variance, 1e-300))
    return mean + noise / 2 + shrinkage * (densities.T - mean)


def _pointwise(integrals: Integrals, parameters: Parameters) -> Array:
    """Rows of elpd, p_loo, Pareto k, and the outcome's part of the elpd."""
    pending = np.arange(integrals.likelihood.size)
    result = np.empty((4, len(pending)))
    for count in DRAWS:
        some = select_draws(parameters, spread(count_draws(parameters), count))
        densities, variance = integrals.joint(pending, some)
        elpd, pareto_k, p_loo = array_stats.loo(densities[:, None, :])
        # Only the outcome is left out here, so markers of great influence do not make its weights uneven.
        outcome = array_stats.loo((densities - integrals.markers(pending, some)[0])[:, None, :])[0]
        # Noise of variance v in the log densities lowers a harmonic mean by v, and leaves the plain mean alone.
        result[:, pending] = elpd + variance, p_loo - variance, pareto_k, outcome + variance
        pending = pending[~((p_loo - variance < SMALL_P_LOO) & (pareto_k < SMALL_K))]
        if not len(pending) or count >= count_draws(parameters):
            break
    return result


def subject_densities(
    likelihood: Likelihood, proposal: Sampler, parameters: Parameters, rng: np.random.Generator
) -> tuple[Array, Array]:
    """log p(a subject's data | parameters) as (subjects, draws), and each subject's Monte Carlo variance."""
    draws, pending = count_draws(parameters), np.arange(likelihood.size)
    densities, variance = np.empty((likelihood.size, draws)), np.empty(likelihood.size)
    for particles in PARTICLES:
        part = likelihood.subset(pending), proposal.subset(pending)
        for places, _, log_weights in particles_by_chunk(*part, parameters, particles, rng, future=False):
            chunk = pending[places]
            top = log_weights.max(axis=1)
            first, second = (np.exp(log_weights[:, half::2] - top[:, None]).mean(axis=1) for half in (0, 1))
            densities[chunk] = top + np.log((first + second) / 2)
            variance[chunk] = (((first - second) / (first + second)) ** 2).mean(axis=1)
        pending = pending[variance[pending] > LARGEST_VARIANCE]
    return densities, variance


def _with_densities(frozen: FrozenModel, cohort: Cohort, parameters: Parameters) -> tuple[FrozenModel, Parameters]:
    """A Cox baseline gives a new event time no density, so its jumps are pooled into about sqrt(events) pieces."""
    pooled = dict(parameters)
    for hazard in (hazard for hazard in frozen.hazards if isinstance(hazard.baseline, Cox)):
        outcomes = hazard.outcomes(cohort)
        cuts = inner_quantiles(outcomes, min(int(np.sqrt(len(outcomes.events) / len(hazard.strata))) - 1, MOST_CUTS))
        baselines = tuple(Piecewise(cuts) if k == hazard.number else each for k, each in enumerate(frozen.baselines, 1))
        frozen, edges = replace(frozen, baselines=baselines), np.r_[0, cuts, outcomes.end]
        for stratum, names in enumerate(frozen.hazards[hazard.number - 1].baseline_names):
            rates = _pooled_rates(hazard, outcomes.periods, cohort, stratum, edges, parameters)
            pooled |= dict(zip(names, np.log(np.maximum(rates, 1e-300)), strict=True))
    return frozen, pooled


def _pooled_rates(
    hazard: Hazard, periods: Intervals, cohort: Cohort, stratum: int, edges: Array, parameters: Parameters
) -> Array:
    """(pieces, draws). Jumps are weighted by the number at risk, or a last one among two would set its piece's rate."""
    assert isinstance(hazard.baseline, Cox)
    rows = periods.take(hazard.points(cohort, periods.subject, periods.stop).stratum == stratum)
    times = hazard.baseline.jumps.imag[hazard.baseline.jumps.real == stratum]
    at_risk = np.searchsorted(np.sort(rows.start), times) - np.searchsorted(np.sort(rows.stop), times)
    expected = at_risk[:, None] * baseline_steps(hazard, stratum, np.r_[0, times], parameters)
    exposure = np.diff(np.clip(edges, rows.start[:, None], rows.stop[:, None]), axis=1).sum(axis=0)
    totals = sum_by(np.searchsorted(edges[1:-1], times), expected, len(exposure))
    return totals / np.where(exposure > 0, exposure, np.inf)[:, None]


def _error_of_sum(values: pd.Series) -> float:
    return float(np.sqrt(len(values)) * values.std())
