"""A marker's errors under each posterior draw, beside replicated ones.

Given a draw of the effects, the errors are a plain sample of the model's, whoever dropped out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from jmstan.assess.checks.reattach import reattach
from jmstan.components.families.base import Family, Measurements, like
from jmstan.data.cohort import Cohort
from jmstan.inference.draws import Draws
from jmstan.inference.result import Result
from jmstan.model.likelihood import Likelihood
from jmstan.support.arrays import Array, Parameters, count_draws, select_draws, spread

# Enough to find any misfit that matters. They bound the time and the memory.
MOST_SUBJECTS, MOST_VISITS, MOST_PAIRS = 3000, 60_000, 60_000
DRAWS = 48
# In scales of the error. A few wild values must not pass for a correlation or a trend.
WILD = 4.0
LAGS = 8


@dataclass(frozen=True)
class Sample:
    """Some training subjects, with some posterior draws of the parameters and of their effects."""

    cohort: Cohort
    parameters: Parameters
    effects: Array

    @classmethod
    def of(cls, fit: Result, rng: np.random.Generator) -> Sample:
        cohort = fit.training()
        if fit.options.method != "nuts":  # other methods keep modes or quadrature nodes, which are too regular
            some = select_draws(fit.draws.flat, spread(count_draws(fit.draws.flat), DRAWS))
            fit = reattach(replace(fit, draws=Draws({name: x[None] for name, x in some.items()})), cohort)
        most = MOST_VISITS / max(len(visits.time) for visits in cohort.markers) * len(cohort)
        chosen = np.sort(rng.permutation(len(cohort))[: int(np.clip(most, 100, MOST_SUBJECTS))])
        parameters, effects = fit.draws.with_effects()
        draws = spread(effects.shape[3], DRAWS)
        return cls(cohort.take(chosen), select_draws(parameters, draws), effects[..., draws][chosen].astype(float))


@dataclass(frozen=True)
class Errors:
    """`observed`, `replicated` and `scale` are (visits, draws). The first two are in units of the third."""

    subject: Array
    time: Array
    observed: Array
    replicated: Array
    scale: Array

    @classmethod
    def of_markers(cls, fit: Result, sample: Sample, rng: np.random.Generator) -> list[Errors]:
        found = []
        for marker in Likelihood.of_markers(fit.frozen, sample.cohort).markers:
            family, data, parameters = marker.family, marker.data, marker.given(sample.parameters, sample.effects)
            mean = marker.signal.evaluate(parameters, sample.effects)
            values = imputed(family, data, np.flatnonzero(data.censoring), mean, parameters, rng)
            centre, scale = family.moments(data, mean, parameters)
            scale = np.maximum(scale, np.finfo(float).eps)
            if marker.transient:
                replicated = marker.transient.draw(rng, data.subject, marker.time, parameters, mean.shape)
            else:
                replicated = (family.draw(rng, data, mean, parameters) - centre) / scale
            errors = (values - centre) / scale, replicated
            found.append(cls(data.subject, marker.time, *(x[:, 0] for x in (*errors, scale))))
        return found

    @cached_property
    def tamed(self) -> tuple[Array, Array]:
        return np.clip(self.observed, -WILD, WILD), np.clip(self.replicated, -WILD, WILD)

    def periods(self, count: int) -> list[Array]:
        return equal_groups(self.time, count)

    def pairs_by_lag(self) -> list[tuple[Array, Array]]:
        """Rows of one subject that are 1, 2, 3, 4, 6... visits apart, in groups by the time between them."""
        most = np.bincount(self.subject, minlength=1).max()
        steps = np.unique(np.ceil(1.5 ** np.arange(np.log(most + 1) / np.log(1.5) + 1) - 0.5)).astype(int)
        firsts = [np.flatnonzero(self.subject[:-step] == self.subject[step:]) for step in steps]
        first, second = np.concatenate(firsts), np.concatenate([x + k for x, k in zip(firsts, steps, strict=True)])
        kept = spread(len(first), MOST_PAIRS)
        first, second = first[kept], second[kept]
        return [(first[rows], second[rows]) for rows in equal_groups(self.time[second] - self.time[first], LAGS)]


def equal_groups(values: Array, count: int) -> list[Array]:
    """The rows in up to `count` groups of about the same size, from low values to high. Ties stay together."""
    edges = np.unique(np.quantile(values, np.arange(1, count) / count)) if len(values) else values
    return list(pd.Series(values).groupby(np.searchsorted(edges, values)).indices.values())


def imputed(
    family: Family, data: Measurements, hidden: Array, mean: Array, parameters: Parameters, rng: np.random.Generator
) -> Array:
    """The measurements, shaped like `mean`, with each hidden one drawn from beyond its limit."""
    values = np.broadcast_to(like(data.response, mean), mean.shape).copy()
    if len(hidden):
        sigma = np.broadcast_to(family.get("sigma", parameters), mean.shape)[hidden]
        df, scale = family.df(parameters), -like(data.censoring[hidden], mean) * sigma
        errors = stats.norm if df is None else stats.t(df)
        beyond = errors.cdf((values[hidden] - mean[hidden]) / scale)
        drawn = errors.ppf(beyond * rng.random(beyond.shape))
        # Far out in the tail, the value is as good as at its limit.
        values[hidden] = np.where(np.isfinite(drawn), mean[hidden] + scale * drawn, values[hidden])
    return values


def variogram_table(fit: Result) -> pd.DataFrame:
    """The semivariance of a subject's errors, by marker and by the time between them."""
    rng, rows = np.random.default_rng(fit.options.seed), []
    for marker, errors in zip(fit.model.marker_list, Errors.of_markers(fit, Sample.of(fit, rng), rng), strict=True):
        for first, second in errors.pairs_by_lag():
            observed, replicated = (_semivariance(x[first], x[second]) for x in errors.tamed)
            lag, half = np.mean(errors.time[second] - errors.time[first]), 1.96 * replicated.std()
            rows.append((marker.name, lag, observed.mean(), *(replicated.mean() + np.array([0, -half, half]))))
    numbers = dict.fromkeys(["lag", "observed", "replicated", "lower", "upper"], float)
    return pd.DataFrame(rows, columns=["marker", *numbers]).astype(numbers)


def _semivariance(first: Array, second: Array) -> Array:
    """As a share of the same values' variance, since close visits often belong to a noisier period."""
    return ((first - second) ** 2).sum(axis=0) / (first**2 + second**2).sum(axis=0)
