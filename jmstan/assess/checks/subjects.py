"""The training subjects' effects and outlier scores."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jmstan.inference.result import Result
from jmstan.model.likelihood import Likelihood
from jmstan.support.arrays import Array, Parameters, by_draws
from jmstan.support.errors import InputError

CELLS = 2_000_000


def posterior_mean(fit: Result, rows: int, quantity: Callable[[Parameters, Array], Array]) -> Array:
    """Of a quantity whose last two axes are particles (one) and draws."""
    parameters, effects = fit.draws.with_effects()
    parts = by_draws(parameters, effects, CELLS // max(rows, effects[..., 0].size))
    return sum((quantity(*part).sum(axis=(-2, -1)) for part in parts), np.zeros(())) / effects.shape[3]


def visit_rows(fit: Result, number: int) -> pd.DataFrame:
    cohort = fit.frozen.spaced(fit.training())
    visits, name = cohort.markers[number], fit.model.marker_list[number].name
    data = visits.measurements
    return pd.DataFrame({"id": cohort.ids[data.subject], "marker": name, "time": visits.time, "value": data.response})


def effects_table(fit: Result) -> pd.DataFrame:
    ids, names = fit.training().ids, fit.frozen.effects.names
    effects = fit.draws.with_effects()[1][:, : len(names)].reshape(len(ids) * len(names), -1)
    table = pd.DataFrame({"id": ids.repeat(len(names)), "effect": np.tile(names, len(ids))})
    table["mean"], table["sd"] = effects.mean(axis=1, dtype=float), effects.std(axis=1, dtype=float)
    table[["q2.5", "q97.5"]] = np.quantile(effects, [0.025, 0.975], axis=1).T.astype(float)
    return fit.training().in_order(table)


def subject_outliers(fit: Result) -> pd.DataFrame:
    ids, distribution = fit.training().ids, fit.frozen.effects
    score = posterior_mean(fit, len(ids), distribution.outlier_scores)
    distance = np.sqrt(
        posterior_mean(fit, len(ids), lambda parameters, effects: distribution.distance(parameters, effects)[0])
    )
    return fit.training().in_order(pd.DataFrame({"id": ids, "score": score, "distance": distance}))


def visit_outliers(fit: Result) -> pd.DataFrame:
    tables = []
    for number, marker in enumerate(Likelihood.of_markers(fit.frozen, fit.training()).markers):
        if marker.family.is_additive:
            score = posterior_mean(fit, len(marker.data.subject), marker.outlier_scores)
            tables.append(visit_rows(fit, number).assign(score=score))
    if not tables:
        raise InputError("Outlier scores of visits need a marker with Gaussian or t errors.")
    return fit.training().in_order(pd.concat(tables))
