"""Errors in the coordinates, as errors in the parameters that a user reads."""

from dataclasses import dataclass

import numpy as np

from jmstan.inference.laplace.marginal import Marginal
from jmstan.support.arrays import Array

UNKNOWN = 1e6  # an error without a value; a saved fit cannot hold infinity
LENIENCE = 3  # a parameter that is no coefficient of a marker or a hazard may have this many times the error


@dataclass(frozen=True)
class Scales:
    names: list[str]
    jacobian: Array  # (parameters, coordinates)
    is_coefficient: Array

    @classmethod
    def at(cls, marginal: Marginal, point: Array) -> "Scales":
        frozen, names = marginal.posterior.frozen, marginal.posterior.reported
        coefficients = [*marginal.layout.blocks[0].coefficients, *(c for h in frozen.hazards for c in h.coefficients)]
        return cls(names, marginal.coordinates.at(point).jacobian[: len(names)], np.isin(names, coefficients))

    def sd(self, covariance: Array) -> Array:
        return np.sqrt(abs((self.jacobian @ covariance * self.jacobian).sum(axis=1)))

    def shifts(self, covariance: Array, slope: Array) -> Array:
        """By how many SDs a change in the log density's slope moves each parameter."""
        return abs(self.jacobian @ covariance @ slope) / self.sd(covariance)

    def largest_shift(self, covariance: Array, slope: Array) -> float:
        return self.worst(self.shifts(covariance, slope))[0]

    def worst(self, errors: Array) -> tuple[float, str]:
        weighed = np.nan_to_num(errors / np.where(self.is_coefficient, 1, LENIENCE), nan=UNKNOWN, posinf=UNKNOWN)
        return float(weighed.max()), self.names[weighed.argmax()]
