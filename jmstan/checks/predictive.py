"""Posterior predictive checks of the markers and of survival."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jmstan.arrays import Array, Parameters, average_draws, batches, select_draws, spread
from jmstan.cohort.cohort import Cohort, FollowUp
from jmstan.maths.likelihood import Likelihood
from jmstan.maths.quadrature import Intervals
from jmstan.validation.product_limit import incidence

if TYPE_CHECKING:
    from jmstan.fit import Fit

REPLICATES = 200
PERIODS = 8
QUANTILES = (0.05, 0.5, 0.95)
SLOTS = 24
SUBJECTS_AT_ONCE = 200


def check_markers(fit: Fit) -> pd.DataFrame:
    """Replicates keep each subject's effects and visit times, so they share the cohort's dropout."""
    cohort, rng = fit.training(), np.random.default_rng(fit.settings["seed"])
    parameters, effects = fit.draws.with_effects()
    tables = []
    for marker, visits in zip(Likelihood.of_markers(fit.frozen, cohort).markers, cohort.markers, strict=True):
        data = marker.data
        edges = np.unique(np.quantile(visits.time, np.arange(1, PERIODS) / PERIODS))
        periods = list(pd.Series(visits.time).groupby(np.searchsorted(edges, visits.time)).indices.values())
        # Values beyond a detection limit are compared at the limit.
        low, high = (
            data.response[data.censoring < 0].max(initial=-np.inf),
            data.response[data.censoring > 0].min(initial=np.inf),
        )

        def describe(values: Array, periods: list[Array] = periods, limits: tuple[float, float] = (low, high)) -> Array:
            values = np.clip(values, *limits)
            return np.array([[values[rows].mean(), *np.quantile(values[rows], QUANTILES)] for rows in periods]).ravel()

        replicates = []
        for draw in spread(effects.shape[3], REPLICATES):
            one = select_draws(parameters, [draw])
            mean = marker.signal.evaluate(one, effects[..., [draw]].astype(float))
            replicates.append(describe(marker.family.draw(rng, data, mean, one)[:, 0, 0]))
        statistics = ["mean", *(f"q{100 * level:g}" for level in QUANTILES)]
        middle = np.repeat([np.median(visits.time[rows]) for rows in periods], len(statistics))
        table = pd.DataFrame({"marker": marker.family.marker, "time": middle, "statistic": statistics * len(periods)})
        tables.append(_against(table, describe(data.response), np.array(replicates)))
    return pd.concat(tables, ignore_index=True)


def check_survival(fit: Fit) -> pd.DataFrame:
    """Replicates draw new effects, so this checks their law too, and keep the cohort's entry and censoring."""
    cohort, rng = fit.training(), np.random.default_rng(fit.settings["seed"])
    follow_up, flat = cohort.follow_up, fit.draws.flat
    parameters = select_draws(flat, spread(len(flat[fit.names[0]]), REPLICATES))
    grid = follow_up.exit.max() * np.linspace(0, 1, SLOTS + 1) ** 1.5
    parts = (cohort.take(rows) for rows in batches(len(cohort), SUBJECTS_AT_ONCE))
    drawn = [_replicate_events(fit, part, grid, parameters, rng) for part in parts]
    time, status = (np.concatenate(part) for part in zip(*drawn, strict=True))
    censoring = _replicate_censoring(follow_up, time.shape[1], rng)
    time, status = np.minimum(time, censoring), np.where(time <= censoring, status, 0)
    tables = []
    for hazard in fit.frozen.hazards:
        outcomes = [(follow_up.exit, follow_up.status), *zip(time.T, status.T, strict=True)]
        curves = 1 - np.array([incidence(*outcome, hazard.number, grid, follow_up.entry) for outcome in outcomes])
        labels = {"cause": hazard.cause.name} if fit.model.names_causes else {}
        tables.append(_against(pd.DataFrame({**labels, "time": grid}), curves[0], curves[1:]))
    return pd.concat(tables, ignore_index=True)


def _against(table: pd.DataFrame, observed: Array, replicates: Array) -> pd.DataFrame:
    lower, upper = np.quantile(replicates, [0.025, 0.975], axis=0)
    return table.assign(observed=observed, replicated=replicates.mean(axis=0), lower=lower, upper=upper)


def _replicate_events(
    fit: Fit, cohort: Cohort, grid: Array, parameters: Parameters, rng: np.random.Generator
) -> tuple[Array, Array]:
    """(subjects, draws) times and causes, with the cumulative hazards linear between the grid's times."""
    edges = np.maximum(grid, cohort.follow_up.entry[:, None])
    effects, guide, times = fit.frozen.effects.draw(rng, parameters, len(cohort)), average_draws(parameters), []
    for hazard in fit.frozen.hazards:
        with np.errstate(all="ignore"):
            exposure = hazard.over(cohort, Intervals.between(edges), 2, guide)
            steps = exposure.cumulative(parameters, effects, SLOTS)[:, :, 0]
            before = np.pad(steps[:, :-1].cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
            left = rng.exponential(size=steps[:, :1].shape) - before
            lived = np.clip(left / steps, 0, 1)
        times.append(
            np.where(lived.min(axis=1) < 1, edges[:, :1] + np.einsum("nsd,ns->nd", lived, np.diff(edges)), np.inf)
        )
    return np.min(times, axis=0), np.argmin(times, axis=0) + 1


def _replicate_censoring(follow_up: FollowUp, draws: int, rng: np.random.Generator) -> Array:
    """A censored subject's own time; for the others, a draw from the censoring law beyond their event."""
    times = np.unique(follow_up.exit)
    law = incidence(follow_up.exit, (follow_up.status == 0).astype(int), 1, times, follow_up.entry)
    reached = law[np.searchsorted(times, follow_up.exit)][:, None]
    place = np.searchsorted(law, reached + (1 - reached) * rng.random((len(reached), draws)))
    later = np.maximum(times[np.minimum(place, len(times) - 1)], follow_up.exit[:, None])
    return np.where(follow_up.status[:, None] == 0, follow_up.exit[:, None], later)
