"""Starting values for a curve, from one fit to all subjects' values together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from jmstan.spec.markers import Curve
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError

if TYPE_CHECKING:
    from jmstan.formula.curves import CurveExpression


BINS = 40
CANDIDATES = 2048
REFINED = 6
# Dropout and the curve's own bend make the pooled curve a rough guide, worth no more than this many values.
MOST_VALUES = 100
UNIT_MOVE = 0.4  # in SDs of the response
MOST_INFLATION = 5.0
_HUGE = 1e50


@dataclass(frozen=True)
class Scale:
    """Of a linear marker, or of one parameter of a curve."""

    typical: float
    unit: float  # a large change in the population
    effect_unit: float  # a large difference between subjects


@dataclass(frozen=True)
class _Pooled:
    """The mean response by period. Parameters are (..., parameters), and lengths are in SDs of the response."""

    curve: CurveExpression
    time: Array
    mean: Array
    weight: Array
    worth: int

    def misfit(self, values: Array) -> Array:
        misfit = self.weight * (self.curve.value(self.time, list(values.T[..., None])) - self.mean)
        return np.fmax(np.fmin(misfit, _HUGE), -_HUGE)

    def slopes(self, values: Array) -> Array:
        slopes = np.stack(np.broadcast_arrays(*self.curve.gradient(self.time, list(values.T[..., None]))), axis=-1)
        return np.clip(self.weight[:, None] * slopes, -_HUGE, _HUGE)

    def overlap(self, values: Array) -> tuple[Array, Array]:
        """The lengths of the curve's slopes by each parameter, and their cosines, kept regular."""
        slopes = self.slopes(values)
        lengths = np.linalg.norm(slopes, axis=-2) + 1e-300
        slopes /= lengths[..., None, :]
        return lengths, slopes.mT @ slopes + 1e-10 * np.eye(values.shape[-1])

    def cost(self, values: Array) -> Array:
        """Least squares with Jeffreys's penalty, as in Firth's regression.

        Without it a parameter that the pooled data don't need, such as a log rate of regrowth, runs off to where the
        curve no longer depends on it.
        """
        lengths, cosines = self.overlap(values)
        penalty = np.log(lengths).sum(axis=-1) + np.linalg.slogdet(cosines)[1] / 2
        return np.fmin(self.worth * (self.misfit(values) ** 2).sum(axis=-1) / 2 - penalty, np.inf)

    def units(self, values: Array, inflation: Array | float = 1.0) -> Array:
        """The change that moves the curve by UNIT_MOVE, or if less, over which its slope changes by its own size."""
        lengths = np.linalg.norm(self.slopes(values), axis=0)
        bends = [self.curve.derivative(j).gradient(self.time, list(values))[j] for j in range(len(values))]
        return np.fmin(inflation * UNIT_MOVE / lengths, lengths / np.linalg.norm(self.weight * bends, axis=1))

    def descend(self, start: Array, tolerance: float) -> Array:
        """By Nelder and Mead's method, which needs no scale for a parameter that hardly matters at the start."""
        units = np.nan_to_num(self.units(start), posinf=1.0)
        options = {"initial_simplex": np.eye(len(start) + 1, len(start), -1), "xatol": tolerance, "fatol": np.inf}
        found = optimize.minimize(
            lambda x: self.cost(start + units * x), 0 * start, method="Nelder-Mead", options=options
        )
        return start + units * found.x


def pooled_curve(curve: Curve, time: Array, response: Array) -> list[Scale]:
    """Each parameter's scale, from which its start and its default priors follow."""
    edges = np.unique(np.quantile(time, np.linspace(0, 1, BINS + 1)[1:], method="higher"))
    _, group, count = np.unique(np.searchsorted(edges, time), return_inverse=True, return_counts=True)
    at, mean = np.bincount(group, time) / count, np.bincount(group, response) / count
    weight = np.sqrt(count / count.sum()) / response.std()
    pooled = _Pooled(curve.expression, at, mean, weight, min(len(time), MOST_VALUES))

    with np.errstate(all="ignore"):
        candidates = _candidates(curve, time, response)
        best = candidates[np.argsort(pooled.cost(candidates), kind="stable")[:REFINED]]
        fits = [
            optimize.least_squares(pooled.misfit, start, pooled.slopes, x_scale="jac", max_nfev=40, ftol=1e-4).x
            for start in best
        ]
        rough = [pooled.descend(start, 0.05) for start in (min(fits, key=pooled.cost), best[0])]
        values = pooled.descend(min(rough, key=pooled.cost), 1e-5)
        units = pooled.units(values)
    if not (np.isfinite(units) & (units > 0)).all() or abs(pooled.misfit(values)).max() > 1e10:
        raise InputError(
            f"Found no values at which the curve of {curve.name} is defined at every time and depends on every "
            'parameter. Check the expression, or give rough values with start={"name": value}.'
        )
    # The population's value is less certain where other parameters can make up for it.
    inflation = np.sqrt(np.diag(np.linalg.inv(pooled.overlap(values)[1]))).clip(1, MOST_INFLATION)
    with np.errstate(divide="ignore"):
        return [Scale(*row) for row in np.column_stack([values, pooled.units(values, inflation), units]).tolist()]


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
