"""Posterior predictive checks of the markers and of survival."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from jmstan.assess.validation.product_limit import incidence, tied
from jmstan.components.families.base import Family, Measurements
from jmstan.data.cohort import Cohort, FollowUp
from jmstan.inference.result import Result
from jmstan.model.likelihood import Likelihood
from jmstan.support.arrays import Array, Parameters, average_draws, batches, select_draws, spread
from jmstan.support.quadrature import Intervals

REPLICATES = 200
PERIODS = 8
QUANTILES = (0.05, 0.5, 0.95)
SLOTS = 24
SUBJECTS_AT_ONCE = 200
# Under delayed entry the curves start once this many have entered. Before that one event could take them to zero.
FIRST_ENTRANTS = 10
# The distribution of censoring is estimated within bands of entry time, each of at least this many rows.
ROWS_IN_A_BAND = 50
MOST_BANDS = 20


def check_markers(fit: Result) -> pd.DataFrame:
    """Replicates keep each subject's effects and visit times, so they share the cohort's dropout."""
    cohort, rng = fit.training(), np.random.default_rng(fit.options.seed)
    parameters, effects = fit.draws.with_effects()
    tables = []
    for marker, visits in zip(Likelihood.of_markers(fit.frozen, cohort).markers, cohort.markers, strict=True):
        data = marker.data
        edges = np.unique(np.quantile(visits.time, np.arange(1, PERIODS) / PERIODS))
        periods = list(pd.Series(visits.time).groupby(np.searchsorted(edges, visits.time)).indices.values())
        # Values beyond the widest detection limits are compared at them, and those beyond narrower ones are imputed.
        below, above = data.response[data.censoring < 0], data.response[data.censoring > 0]
        low, high = below.min() if len(below) else -np.inf, above.max() if len(above) else np.inf
        hidden = np.flatnonzero((data.censoring != 0) & (data.response != np.where(data.censoring < 0, low, high)))

        def describe(values: Array, periods: list[Array] = periods, limits: tuple[float, float] = (low, high)) -> Array:
            values = np.clip(values, *limits)
            return np.array([[values[rows].mean(), *np.quantile(values[rows], QUANTILES)] for rows in periods]).ravel()

        replicates, observed = [], [] if len(hidden) else [describe(data.response)]
        for draw in spread(effects.shape[3], REPLICATES):
            one = select_draws(parameters, [draw])
            mean = marker.signal.evaluate(one, effects[..., [draw]].astype(float))
            replicates.append(describe(marker.family.draw(rng, data, mean, one)[:, 0, 0]))
            if len(hidden):
                observed.append(describe(_imputed(marker.family, data, hidden, mean[:, 0, 0], one, rng)))
        statistics = ["mean", *(f"q{100 * level:g}" for level in QUANTILES)]
        middle = np.repeat([np.median(visits.time[rows]) for rows in periods], len(statistics))
        table = pd.DataFrame({"marker": marker.family.marker, "time": middle, "statistic": statistics * len(periods)})
        tables.append(_against(table, np.mean(observed, axis=0), np.array(replicates)))
    return pd.concat(tables, ignore_index=True)


def _imputed(
    family: Family, data: Measurements, hidden: Array, mean: Array, parameters: Parameters, rng: np.random.Generator
) -> Array:
    """The measurements, with each hidden one drawn from beyond its limit."""
    df, scale = family.df(parameters), -data.censoring[hidden] * family.get("sigma", parameters)
    errors, values = stats.norm if df is None else stats.t(df), data.response.copy()
    beyond = errors.cdf((values[hidden] - mean[hidden]) / scale)
    drawn = errors.ppf(beyond * rng.random(len(hidden)))
    # Far out in the tail, the value is as good as at its limit.
    values[hidden] = np.where(np.isfinite(drawn), mean[hidden] + scale * drawn, values[hidden])
    return values


def check_survival(fit: Result) -> pd.DataFrame:
    """Replicates draw new effects, so this checks their distribution too, and keep the cohort's entry and censoring."""
    cohort, rng = fit.training(), np.random.default_rng(fit.options.seed)
    follow_up, flat = cohort.follow_up, fit.draws.flat
    parameters = select_draws(flat, spread(len(flat[fit.names[0]]), REPLICATES))
    start, end = np.sort(follow_up.entry)[: min(FIRST_ENTRANTS, len(cohort) // 10 + 1)][-1], follow_up.exit.max()
    # Closer together at the start of time, where a hazard can change fast.
    grid = start + (end - start) * np.linspace(0, 1, SLOTS + 1) ** (1 if start > end / SLOTS else 1.5)
    parts = (cohort.take(rows) for rows in batches(len(cohort), SUBJECTS_AT_ONCE))
    drawn = [_replicate_events(fit, part, np.r_[0, grid], parameters, rng) for part in parts]
    time, cause = (np.concatenate(part) for part in zip(*drawn, strict=True))
    strata = [hazard.points(cohort, follow_up.subject, follow_up.stop).stratum for hazard in fit.frozen.hazards]
    outcomes = itertools.chain([follow_up], _replicate_rows(follow_up, strata, time, cause, rng))
    curves = np.array([[survival_curve(each, h.number, grid) for h in fit.frozen.hazards] for each in outcomes])
    tables = []
    for hazard, own in zip(fit.frozen.hazards, curves.swapaxes(0, 1), strict=True):
        labels = {"cause": hazard.cause.name} if fit.model.names_causes else {}
        tables.append(_against(pd.DataFrame({**labels, "time": grid}), own[0], own[1:]))
    return pd.concat(tables, ignore_index=True)


def survival_curve(rows: FollowUp, cause: int, times: Array) -> Array:
    """One minus the incidence of a cause, given no event by the first of the times."""
    return 1 - incidence(rows.stop, rows.cause, cause, times, np.maximum(rows.start, times[0]))


def _against(table: pd.DataFrame, observed: Array, replicates: Array) -> pd.DataFrame:
    lower, upper = np.quantile(replicates, [0.025, 0.975], axis=0)
    return table.assign(observed=observed, replicated=replicates.mean(axis=0), lower=lower, upper=upper)


def _replicate_events(
    fit: Result, cohort: Cohort, grid: Array, parameters: Parameters, rng: np.random.Generator
) -> tuple[Array, Array]:
    """(subjects, draws) times and causes, with the cumulative hazards linear between the grid's times."""
    edges = np.maximum(grid, cohort.follow_up.entry[:, None])
    effects, guide, times = fit.frozen.effects.draw(rng, parameters, len(cohort)), average_draws(parameters), []
    for hazard in fit.frozen.hazards:
        with np.errstate(all="ignore"):
            exposure = hazard.over(cohort, Intervals.between(edges), 2, guide)
            steps = exposure.cumulative(parameters, effects, len(grid) - 1)[:, :, 0]
            before = np.pad(steps[:, :-1].cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
            left = rng.exponential(size=steps[:, :1].shape) - before
            lived = np.clip(left / steps, 0, 1)
        reached = edges[:, :1] + np.einsum("nsd,ns->nd", lived, np.diff(edges))
        times.append(np.where(lived.min(axis=1) < 1, reached, np.inf))
    return np.min(times, axis=0), np.argmin(times, axis=0) + 1


def _replicate_rows(
    rows: FollowUp, strata: list[Array], time: Array, cause: Array, rng: np.random.Generator
) -> Iterator[FollowUp]:
    """For each draw, the cohort's start-stop rows with replicated outcomes, from the subjects' (time, cause).

    Covariates are unknown after a subject's own event, so each row is replicated by itself, given survival to its
    start. Where a replicate has failed by then, one of the subject's that has not takes its place.
    """
    draws, failed = time.shape[1], rows.cause > 0
    order, alive = np.argsort(time, axis=1), sum(each[rows.subject] > rows.start for each in time.T)
    for draw, later in enumerate(_censoring_after_events(rows, strata, draws, rng).T):
        spare = order[rows.subject, draws - 1 - (alive * rng.random(len(failed))).astype(int)]
        chosen = rows.subject, np.where(time[rows.subject, draw] > rows.start, draw, spare)
        stop = rows.stop.copy()
        stop[failed] = later
        fails = (rows.start < time[chosen]) & (time[chosen] <= stop)
        yield FollowUp(rows.subject, rows.start, np.where(fails, time[chosen], stop), cause[chosen] * fails)


def _censoring_after_events(rows: FollowUp, strata: list[Array], draws: int, rng: np.random.Generator) -> Array:
    """(rows with an event, draws): when each would have ended without it.

    Its length is drawn from the reverse Kaplan-Meier curve of like rows: those with the same strata and place among
    their subject's rows, and a similar start. That suits follow-up that ends at an age, a date or after a set time.
    """
    place = np.arange(len(rows.subject)) - np.searchsorted(rows.subject, rows.subject)
    starts = pd.Series(rows.start).groupby([place, *strata])
    bands = np.clip(starts.transform("size") // ROWS_IN_A_BAND, 1, MOST_BANDS)
    band = np.ceil(starts.rank(pct=True) * bands)
    length, failed = tied(rows.stop - rows.start)[0], rows.cause > 0
    result, position = np.empty((failed.sum(), draws)), np.cumsum(failed) - 1
    for like in band.groupby([place, *strata, band]).indices.values():
        lengths, events = np.unique(length[like]), like[failed[like]]
        ended = incidence(length[like], ~failed[like], 1, lengths, np.zeros(len(like)))
        # A row can be censored at the very time of an event.
        reached = np.r_[0, ended][np.searchsorted(lengths, length[events])][:, None]
        drawn = np.searchsorted(ended, reached + (1 - reached) * rng.random((len(events), draws)))
        stop = rows.start[events, None] + lengths[np.minimum(drawn, len(lengths) - 1)]
        result[position[events]] = np.clip(stop, rows.stop[events, None], rows.stop[like].max())
    return result
