"""The parameters in unconstrained coordinates, at first those of the Stan program, and their prior there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import isfinite

import numpy as np
from scipy import special

from jmstan.components.parameter import Parameter
from jmstan.components.priors import Prior
from jmstan.model.table import ParameterTable
from jmstan.support.arrays import Array, stack

DIFFERENCE = 1e-6  # in `units`
# As in stan_models/functions/priors.stan: log densities up to a constant, and functions with their log derivatives.
_KERNELS: dict[str, Callable[..., Array]] = {
    "normal": lambda x, location, scale: -0.5 * ((x - location) / scale) ** 2,
    "student_t": lambda x, df, location, scale: -0.5 * (df + 1) * np.log1p(((x - location) / scale) ** 2 / df),
    "gamma": lambda x, shape, rate: (shape - 1) * np.log(x) - rate * x,
    "inv_gamma": lambda x, shape, scale: -(shape + 1) * np.log(x) - scale / x,
    "symmetric_beta": lambda x, shape: (shape - 1) * np.log1p(-(x**2)),
    "uniform": lambda x, lower, upper: 0 * x,
}
_SCALES: dict[str, Callable[[Array], tuple[Array, Array | float]]] = {
    "value": lambda x: (x, 0.0),
    "log": lambda x: (np.log(x), -np.log(x)),
    "square": lambda x: (x**2, np.log(x)),
    "exp": lambda x: (np.exp(x), x),
}


@dataclass(frozen=True)
class Position:
    """One point, with the derivatives by its coordinates."""

    parameters: dict[str, Array]
    jacobian: Array  # (the table's rows, coordinates)
    log_prior: float
    prior_slope: Array


@dataclass(frozen=True)
class Coordinates:
    table: ParameterTable
    # By shrunk parameter: the likelihood's slope at zero and its curvature, once they are known.
    evidence: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    typical: Mapping[str, float] = field(default_factory=dict)  # of each SD, above its bound

    @cached_property
    def units(self) -> Array:
        """A large step of each coordinate."""
        return np.array([1.0 if row.shrunk_by else row.unit for row in self.table.free])

    def adapted(self, near: Array, information: Array) -> tuple["Coordinates", Array]:
        """Coordinates in which a posterior around `near` is more nearly Gaussian, and that point in them.

        An SD's posterior may reach zero, where its log has a long tail. A shrunk parameter and its penalty make a
        bent funnel, unless it is standardised given the penalty. `information` is the likelihood's.
        """
        parameters, point = {name: x[0] for name, x in self.at(near).parameters.items()}, near.copy()
        evidence, typical, penalties = {}, {}, {row.shrunk_by for row in self.table.free}
        for place, row in enumerate(self.table.free):
            if row.shrunk_by:
                mean, sd = self._given_penalty(row, scale := parameters[row.shrunk_by])
                curvature = information[place, place] / sd**2
                evidence[row.name], point[place] = ((mean + sd * near[place]) * (scale**-2 + curvature), curvature), 0
            elif (row.role in ("sd", "drift") or row.name in penalties) and not isfinite(row.upper):
                typical[row.name], point[place] = parameters[row.name] - row.lower, -special.ndtri_exp(-1)
        return Coordinates(self.table, evidence, typical), point

    def at(self, point: Array) -> Position:
        steps = DIFFERENCE * self.units
        parameters, log_prior = self.constrain(np.vstack([point, point + np.diag(steps)]))
        values = stack(parameters, self.table.names)
        return Position(
            dict(zip(self.table.names, values[:, :1], strict=True)),
            (values[:, 1:] - values[:, :1]) / steps,
            float(log_prior[0]),
            (log_prior[1:] - log_prior[0]) / steps,
        )

    def constrain(self, points: Array) -> tuple[dict[str, Array], Array]:
        """From (draws, coordinates): the parameters, and the log prior density of the coordinates."""
        table, total = self.table, np.zeros(len(points))
        centred = {row.name: np.full(len(points), row.start) for row in table.rows if row.fixed}
        for row, x in zip(table.free, np.ascontiguousarray(points.T), strict=True):
            if isfinite(row.upper):
                centred[row.name] = row.lower + (row.upper - row.lower) * special.expit(x)
                total += x - 2 * np.logaddexp(0, x)
            elif row.name in self.typical:
                # The quantile of an exponential distribution at the probability of a standard normal.
                centred[row.name] = row.lower - self.typical[row.name] * special.log_ndtr(-x)
                total -= x**2 / 2 + special.log_ndtr(-x)
            elif isfinite(row.lower):
                centred[row.name] = row.lower + np.exp(x)
                total += x
            elif row.shrunk_by:
                scale = centred[row.shrunk_by]
                mean, sd = self._given_penalty(row, scale)
                centred[row.name] = mean + sd * x
                total += np.log(sd / scale) - 0.5 * (centred[row.name] / scale) ** 2
            else:
                centred[row.name] = x
        values = stack(centred, table.names)
        theta = values.copy()
        theta[self._centred_rows] = self._uncentring @ values
        for row, prior, own, plain in zip(table.free, self._priors, values, theta, strict=False):
            if prior:
                described, log_slope = _SCALES[prior.on](own if row.prior_is_centred else plain)
                total += _KERNELS[prior.family](described, *prior.arguments) + log_slope
        parameters = table.named(theta.T)
        if table.wishart:
            precision = np.linalg.inv(table.distribution.covariance(parameters))
            total -= 0.5 * table.wishart.arguments[1] * np.trace(precision, axis1=1, axis2=2)
        return parameters, total

    def _given_penalty(self, row: Parameter, scale: Array) -> tuple[Array, Array]:
        """Roughly a shrunk parameter's mean and SD."""
        slope, curvature = self.evidence.get(row.name, (0.0, row.information))
        variance = 1 / (scale**-2 + curvature)
        return slope * variance, np.sqrt(variance)

    @cached_property
    def _priors(self) -> list[Prior | None]:
        return [None if row.shrunk_by or not row.prior else row.prior.canonical() for row in self.table.free]

    @cached_property
    def _centred_rows(self) -> Array:
        """The others stay exact, so that rounding cannot push a value past its bound."""
        return (self.table.centring != np.eye(len(self.table.rows))).any(axis=1)

    @cached_property
    def _uncentring(self) -> Array:
        return np.linalg.inv(self.table.centring)[self._centred_rows]
