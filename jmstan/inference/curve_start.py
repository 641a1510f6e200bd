"""Starting values for a curve, from one fit to all subjects' values together."""

from __future__ import annotations

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from jmstan.arrays import Array
from jmstan.errors import InputError
from jmstan.spec.markers import Curve

BINS = 40
CANDIDATES = 2048
REFINED = 6


def pooled_curve(curve: Curve, time: Array, response: Array) -> tuple[list[float], list[float]]:
    """Each parameter's value, and its unit: the change that moves the curve by 0.4 SDs of the response."""
    edges = np.unique(np.quantile(time, np.linspace(0, 1, BINS + 1)[1:]))
    _, group, count = np.unique(np.searchsorted(edges, time), return_inverse=True, return_counts=True)
    at, mean = np.bincount(group, time) / count, np.bincount(group, response) / count
    weight = np.sqrt(count / count.sum()) / response.std()

    def misfit(values: Array) -> Array:
        return np.clip(np.nan_to_num(weight * (curve.expression.value(at, list(values)) - mean), nan=1e50), -1e50, 1e50)

    def slopes(values: Array) -> Array:
        return np.clip(weight[:, None] * np.column_stack(curve.expression.gradient(at, list(values))), -1e50, 1e50)

    with np.errstate(all="ignore"):
        starts = _candidates(curve, time, response)
        best = starts[np.argsort((misfit(starts.T[:, :, None]) ** 2).sum(axis=1), kind="stable")[:REFINED]]
        fits = [optimize.least_squares(misfit, start, slopes, x_scale="jac", max_nfev=40, ftol=1e-4) for start in best]
        # Of fits that the data cannot tell apart, take one at which every parameter still matters.
        close = [fit.x for fit in fits if fit.cost <= min(fit.cost for fit in fits) + 1 / len(time)]
        values = max(close, key=lambda x: np.log(np.linalg.norm(slopes(x), axis=0) + 1e-300).sum())
        units = 0.4 / np.linalg.norm(slopes(values), axis=0)
    if not np.isfinite(units).all() or abs(misfit(values)).max() > 1e10:
        raise InputError(
            f"Found no values at which the curve of {curve.name} is defined at every time and depends on every "
            'parameter. Check the expression, or give rough values with start={"name": value}.'
        )
    return values.tolist(), units.tolist()


def _candidates(curve: Curve, time: Array, response: Array) -> Array:
    """Combinations of the sizes that a parameter can have: of the response, of time, their ratios and logs."""
    levels = np.array([abs(response.mean()), response.std(), abs(response).max()]) + 1e-300
    times = np.abs(time).max() * np.array([0.05, 0.2, 0.5]) + 1e-300
    sizes = np.r_[levels, times, 1 / times, levels[1] / times[-1]]
    pool = np.unique(np.r_[0, 1, -1, 2, sizes, -sizes, np.log(sizes), -np.log(sizes)])
    given = curve.start or {}
    picks = qmc.Sobol(len(curve.parameters), scramble=False).random(CANDIDATES)
    starts = pool[(picks * len(pool)).astype(int)]
    for column, name in enumerate(curve.parameters):
        starts[:, column] = given.get(name, starts[:, column])
    return np.unique(starts, axis=0)
