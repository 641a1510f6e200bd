"""Exact, independent draws from the prior."""

from typing import Any

import numpy as np
from scipy import stats

from jmstan.components.parameter import Parameter
from jmstan.model.table import ParameterTable
from jmstan.support.arrays import Array

_ONTO: dict[str, Any] = {"value": np.asarray, "log": np.log, "square": np.square, "exp": np.exp}
_BACK: dict[str, Any] = {"value": np.asarray, "log": np.exp, "square": np.sqrt, "exp": np.log}


def draw_prior(table: ParameterTable, count: int, rng: np.random.Generator) -> dict[str, Array]:
    distribution, drawn = table.distribution, {}
    covariance = {*distribution.sd_names, *distribution.pairs} if table.wishart else set()
    for row in table.rows:
        if row.fixed or row.name in covariance:
            drawn[row.name] = np.full(count, row.start)
        elif row.shrunk_by:
            drawn[row.name] = drawn[row.shrunk_by] * rng.standard_normal(count)
        else:
            drawn[row.name] = _draw(row, rng.random(count))
    # Undo the centring of those rows whose prior describes the centred parameter; they are 0 or finite.
    centred = np.array([row.prior_is_centred and row.centring not in ({}, {row.name: 1.0}) for row in table.rows])
    theta = np.array(list(drawn.values()))
    weights = table.centring[centred]
    used = ~centred & weights.any(axis=0)
    theta[centred] = np.linalg.solve(weights[:, centred], theta[centred] - weights[:, used] @ theta[used])
    parameters = table.named(theta.T)
    if table.wishart:
        df, scale = table.wishart.arguments
        matrices = np.zeros((count, len(distribution), len(distribution)))
        for block in set(distribution.blocks):
            at = np.flatnonzero(np.array(distribution.blocks) == block)
            block_draws = stats.invwishart(df, scale * np.eye(len(at))).rvs(count, random_state=rng)
            matrices[:, at[:, None], at] = block_draws.reshape(count, len(at), len(at))
        parameters |= distribution.describe(matrices)
    for prefix, process in table.processes.items():
        parameters[f"{prefix}.increments"] = rng.gamma(process.shape, 1 / process.rate, (count, len(process.shape)))
    return parameters


def _draw(row: Parameter, uniform: Array) -> Array:
    """By inversion, within the parameter's bounds."""
    assert row.prior is not None
    prior = row.prior.canonical()
    a = prior.arguments
    if prior.family == "gamma" and prior.on == "exp":
        return stats.loggamma(a[0], -np.log(a[1])).ppf(uniform)  # a vague gamma's draws underflow; their logs do not
    distribution = {
        "normal": lambda: stats.norm(*a),
        "student_t": lambda: stats.t(*a),
        "gamma": lambda: stats.gamma(a[0], scale=1 / a[1]),
        "inv_gamma": lambda: stats.invgamma(a[0], scale=a[1]),
        "symmetric_beta": lambda: stats.beta(a[0], a[0], -1, 2),
        "uniform": lambda: stats.uniform(a[0], a[1] - a[0]),
    }[prior.family]()
    with np.errstate(all="ignore"):
        low, high = distribution.cdf(_ONTO[prior.on](np.array([row.lower, row.upper])))
        values = _BACK[prior.on](distribution.ppf(low + (high - low) * uniform))
    return np.clip(values, -1e150, 1e150)  # a Cauchy prior on a log scale passes what a float can hold
