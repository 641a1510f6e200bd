"""What every family provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jmstan.components.parameter import Parameter
from jmstan.support.arrays import Array, Parameters, sum_by

WORKING_RANGE = 25.0  # keeps working weights away from zero and infinity; the densities are never capped


@dataclass(frozen=True)
class Measurements:
    """One marker's values, on the modelled scale."""

    subject: Array
    response: Array
    trials: Array  # or for counts the exposure, so that response / trials is a share or a rate
    censoring: Array  # -1: the truth is at most the response; 1: at least; 0: observed

    def take(self, rows: Array, subject: Array) -> Measurements:
        return Measurements(subject, self.response[rows], self.trials[rows], self.censoring[rows])


@dataclass(frozen=True)
class Family(ABC):
    """`mean` is the trajectory on the link scale: (visits, particles, draws), or (visits,) for a single draw."""

    marker: str
    fixed_df: float | None = None
    levels: tuple[float, ...] = ()  # if it `has_levels`: those that the marker lists, or else those seen in training
    sigma_varies: bool = False  # by a formula. It is then no parameter, and `MarkerTerm.given` supplies it by visit

    name: ClassVar[str]
    link: ClassVar[str]
    stan_function: ClassVar[str]  # its log likelihood in stan_models/functions/families.stan
    support: ClassVar[str] = "numbers"  # what `allows` accepts, in words
    remedy: ClassVar[str] = "write a condition such as I({marker} > 1)"  # for other values
    example: ClassVar[float] = 1.0  # a value that it allows
    roles: ClassVar[tuple[str, ...]] = ()  # its own parameters, which are all positive
    is_additive: ClassVar[bool] = False  # a measurement is the trajectory plus an error with the scale `sigma`
    is_bounded: ClassVar[bool] = False  # on both sides, so no trajectory gives an absurd value
    has_levels: ClassVar[bool] = False
    takes_limits: ClassVar[bool] = False
    takes_trials: ClassVar[bool] = False
    takes_exposure: ClassVar[bool] = False  # from an offset
    heavy_tailed: ClassVar[bool] = False
    shares_weight: ClassVar[bool] = False  # a subject's visits share a mixing weight, so their densities don't multiply
    is_discrete: ClassVar[bool] = False  # Stan also gets the measurements as integers, with their trials

    @property
    def parameters(self) -> dict[str, str]:
        """The summary name of each estimated parameter, by role."""
        given = {"df": self.fixed_df is not None, "sigma": self.sigma_varies}
        return {role: f"{self.marker}.{role}" for role in self.roles if not given.get(role)}

    @property
    def stan_parameters(self) -> list[str]:
        """The names of the vector that its Stan function gets, fixed ones included. It may have any length."""
        return [f"{self.marker}.{role}" for role in self.roles]

    @property
    def is_gaussian(self) -> bool:
        return self.is_additive and not self.heavy_tailed

    def default_parameters(self, data: Measurements) -> list[Parameter]:
        """Those parameters, with their starts, bounds and default priors."""
        return []

    def get(self, role: str, parameters: Parameters) -> Array:
        is_fixed = role == "df" and self.fixed_df is not None
        return np.array([self.fixed_df]) if is_fixed else parameters[f"{self.marker}.{role}"]

    def df(self, parameters: Parameters) -> Array | None:
        return self.get("df", parameters) if self.heavy_tailed else None

    def allows(self, data: Measurements) -> Array:
        return np.ones(len(data.response), bool)

    def counts(self, data: Measurements) -> Array:
        """The integers that Stan gets if it `is_discrete`."""
        return data.response

    def log_likelihood(self, data: Measurements, mean: Array, parameters: Parameters, size: int) -> Array:
        """By subject, constants included."""
        return sum_by(data.subject, self.log_density(data, mean, parameters), size)

    @abstractmethod
    def log_density(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        """By visit."""

    def working(
        self, data: Measurements, mean: Array, parameters: Parameters, variance: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """The residuals and precisions of a Gaussian with the same score, when `mean` is known to `variance`."""
        expected, scale = self.moments(data, np.clip(mean, -WORKING_RANGE, WORKING_RANGE), parameters)
        slope = self._response_slope(expected, scale)
        return (data.response - expected) / slope, (slope / scale) ** 2

    def _response_slope(self, expected: Array, scale: Array) -> Array:
        """The derivative of the expected value by the trajectory: here, under the log link."""
        return expected

    def outlier_scores(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        """Each visit's expected mixing weight, given the trajectory."""
        return np.ones(mean.shape)

    def improve(self, data: Measurements, mean: Array, parameters: Parameters, variance: Array) -> dict[str, Array]:
        """One EM step for the family's own parameters."""
        return {}

    @abstractmethod
    def draw(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        """New measurements, shaped like `mean`."""

    def draw_next(
        self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters, past: Array
    ) -> Array:
        """New measurements of one subject, whose `past` errors are known."""
        return self.draw(rng, data, mean, parameters)

    @abstractmethod
    def moments(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        """The centre and scale of a measurement."""

    @abstractmethod
    def linked(self, data: Measurements) -> Array:
        """The measurements, roughly on the link scale."""


def like(values: Array, mean: Array) -> Array:
    """Per-visit values, shaped to broadcast against `mean`."""
    return values.reshape(-1, *[1] * (mean.ndim - 1))
