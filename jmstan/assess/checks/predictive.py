"""Posterior predictive checks of the markers and of survival."""

import itertools
from collections.abc import Hashable

import numpy as np
import pandas as pd

from jmstan.assess.checks.completion import with_event_times
from jmstan.assess.checks.errors import equal_groups, imputed
from jmstan.assess.checks.replicates import replicate_follow_up
from jmstan.assess.validation.product_limit import incidence
from jmstan.data.cohort import Cohort, FollowUp
from jmstan.data.groups import BySubject, read_groups
from jmstan.inference.result import Result
from jmstan.model.likelihood import Likelihood
from jmstan.support.arrays import Array, select_draws, spread
from jmstan.support.errors import InputError

REPLICATES = 200
PERIODS = 8
MOST_GROUPS = 50
QUANTILES = (0.05, 0.5, 0.95)


def check_markers(fit: Result) -> pd.DataFrame:
    """Replicates keep each subject's effects and visit times, so they share the cohort's dropout."""
    cohort, rng = fit.frozen.spaced(fit.training()), np.random.default_rng(fit.options.seed)
    parameters, effects = fit.draws.with_effects()
    tables = []
    for marker, visits in zip(Likelihood.of_markers(fit.frozen, cohort).markers, cohort.markers, strict=True):
        data = marker.data
        periods = equal_groups(visits.time, PERIODS)
        # Values beyond the widest detection limits are compared at them, and those beyond narrower ones are imputed.
        below, above = data.response[data.censoring < 0], data.response[data.censoring > 0]
        low, high = below.min() if len(below) else -np.inf, above.max() if len(above) else np.inf
        hidden = np.flatnonzero((data.censoring != 0) & (data.response != np.where(data.censoring < 0, low, high)))

        def describe(values: Array, periods: list[Array] = periods, limits: tuple[float, float] = (low, high)) -> Array:
            values = np.clip(values, *limits)
            return np.array([[values[rows].mean(), *np.quantile(values[rows], QUANTILES)] for rows in periods]).ravel()

        replicates, observed = [], [] if len(hidden) else [describe(data.response)]
        for draw in spread(effects.shape[3], REPLICATES):
            own = effects[..., [draw]].astype(float)
            one = marker.given(select_draws(parameters, [draw]), own)
            mean = marker.signal.evaluate(one, own)
            replicates.append(describe(marker.family.draw(rng, data, mean, one)[:, 0, 0]))
            if len(hidden):
                observed.append(describe(imputed(marker.family, data, hidden, mean, one, rng)[:, 0, 0]))
        statistics = ["mean", *(f"q{100 * level:g}" for level in QUANTILES)]
        middle = np.repeat([np.median(visits.time[rows]) for rows in periods], len(statistics))
        table = pd.DataFrame({"marker": marker.family.marker, "time": middle, "statistic": statistics * len(periods)})
        tables.append(_against(table, np.mean(observed, axis=0), np.array(replicates)))
    return pd.concat(tables, ignore_index=True)


def check_survival(fit: Result, by: BySubject | None = None) -> pd.DataFrame:
    """Each group is replicated by itself, with its own entry and censoring."""
    rng, tables = np.random.default_rng(fit.options.seed), []
    for group, cohort in grouped(fit, by).items():
        grid, replicates = replicate_follow_up(fit, cohort, REPLICATES, rng)
        outcomes = itertools.chain([cohort.follow_up], replicates)
        curves = np.array([[survival_curve(each, h.number, grid) for h in fit.frozen.hazards] for each in outcomes])
        for hazard, own in zip(fit.frozen.hazards, curves.swapaxes(0, 1), strict=True):
            labels = {} if by is None else {"group": group}
            labels |= {"cause": hazard.cause.name} if fit.model.names_causes else {}
            tables.append(_against(pd.DataFrame({**labels, "time": grid}), own[0], own[1:]))
    return pd.concat(tables, ignore_index=True)


def grouped(fit: Result, by: BySubject | None) -> dict[Hashable, Cohort]:
    cohort, id_column = with_event_times(fit), fit.model.id
    if by is None:
        return {None: cohort}
    if isinstance(by, str) and by not in fit.model.columns:
        raise InputError(
            f"A fit keeps only the columns that its model reads, and {by} is not among them. Give it as a Series by "
            f'{id_column}: by=subjects.set_index("{id_column}")["{by}"].'
        )
    assert fit.tables is not None
    groups = read_groups("by", by, fit.tables, cohort.ids, id_column).cat
    if len(groups.categories) > MOST_GROUPS:
        raise InputError(
            f"by has {len(groups.categories):,} groups. Merge them into at most {MOST_GROUPS}, as by pd.qcut."
        )
    return {name: cohort.take(np.flatnonzero(groups.codes == code)) for code, name in enumerate(groups.categories)}


def survival_curve(rows: FollowUp, cause: int, times: Array) -> Array:
    """One minus the incidence of a cause, given no event by the first of the times."""
    return 1 - incidence(rows.stop, rows.cause, cause, times, np.maximum(rows.start, times[0]))


def _against(table: pd.DataFrame, observed: Array, replicates: Array) -> pd.DataFrame:
    lower, upper = np.quantile(replicates, [0.025, 0.975], axis=0)
    return table.assign(observed=observed, replicated=replicates.mean(axis=0), lower=lower, upper=upper)
