"""Gaussian and Student-t errors, with values censored at a detection limit."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from scipy import special

from jmstan.components.families.base import Family, Measurements, like
from jmstan.components.parameter import Parameter, degrees_of_freedom, half_t, positive
from jmstan.support.arrays import Array, Parameters, sum_by


def log_spherical(squared: Array, dimension: Array | int, df: Array | None) -> Array:
    """The log density of a standard multivariate t (or, without df, Gaussian) at a squared distance."""
    if df is None:
        return -0.5 * (squared + dimension * np.log(2 * np.pi))
    power = (df + dimension) / 2
    result = squared + df
    np.log(result, out=result)
    result *= -power
    result += special.gammaln(power) - special.gammaln(df / 2) + df / 2 * np.log(df) - dimension / 2 * np.log(np.pi)
    return result


def mixing_scale(rng: np.random.Generator, df: Array | None, shape: tuple[int, ...]) -> Array:
    """The square root of an InvGamma(df / 2, df / 2) weight, which turns a Gaussian into a t."""
    return np.ones(shape) if df is None else np.sqrt(df / rng.chisquare(np.broadcast_to(df, shape)))


def mixing_mean(squared: Array, dimension: Array | int, df: Array) -> Array:
    """The posterior mean of that weight: an outlier score."""
    with np.errstate(divide="ignore"):
        return (df + squared) / np.maximum(df + dimension - 2, 0)


class Normal(Family):
    stan_function = "normal_marker"
    roles: ClassVar[tuple[str, ...]] = ("sigma",)

    def default_parameters(self, data: Measurements) -> list[Parameter]:
        sd = float(data.response.std())
        return [positive(self.parameters["sigma"], "sigma", sd / 2, half_t(2.5 * sd))]

    def df(self, parameters: Parameters) -> Array | None:
        return self.get("df", parameters) if self.heavy_tailed else None

    def standardise(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        residual = like(data.response, mean) - mean
        residual *= 1 / self.get("sigma", parameters)
        return residual

    def log_density(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        residual = self.standardise(data, mean, parameters)
        result = log_spherical(residual * residual, 1, self.df(parameters))
        result -= np.log(self.get("sigma", parameters))
        if (censored := data.censoring != 0).any():
            result[censored] = self._log_cdf(-like(data.censoring[censored], mean) * residual[censored], parameters)
        return result

    def working(
        self, data: Measurements, mean: Array, parameters: Parameters, variance: Array | float = 0.0
    ) -> tuple[Array, Array]:
        sigma, residual = self.get("sigma", parameters), self.standardise(data, mean, parameters)
        weight = self._weight(data, residual**2 + variance / sigma**2, parameters)
        if (censored := data.censoring != 0).any():
            side, step = data.censoring[censored], 1e-3
            below, at, above = (
                self._log_cdf(shift - side * residual[censored], parameters) for shift in (-step, 0, step)
            )
            weight[censored] = np.clip((2 * at - above - below) / step**2, 0.02, 1)
            residual[censored] = side * (above - below) / (2 * step) / weight[censored]
        return residual * sigma, weight / sigma**2

    def improve(self, data: Measurements, mean: Array, parameters: Parameters, variance: Array) -> dict[str, Array]:
        residual, weight = self.working(data, mean, parameters, variance)
        ratio = np.nanmean((weight * (residual**2 + variance))[data.censoring == 0])
        return {self.parameters["sigma"]: self.get("sigma", parameters) * np.sqrt(ratio)}

    def draw(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        noise = rng.standard_normal(mean.shape) * self._scale(rng, data, mean, parameters)
        return mean + self.get("sigma", parameters) * noise

    def moments(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        return mean, np.broadcast_to(self.get("sigma", parameters), mean.shape)

    def linked(self, data: Measurements) -> Array:
        return data.response

    def outlier_scores(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        """Each visit's expected mixing weight, given the trajectory."""
        return np.ones(mean.shape)

    def _weight(self, data: Measurements, squared: Array, parameters: Parameters) -> Array:
        return np.ones(len(squared))

    def _scale(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        return mixing_scale(rng, self.df(parameters), mean.shape)

    def _log_cdf(self, x: Array, parameters: Parameters) -> Array:
        df = self.df(parameters)
        return special.log_ndtr(x) if df is None else np.log(np.maximum(special.stdtr(df, x), 1e-300))


class StudentT(Normal):
    """A mixing weight for each visit."""

    stan_function = "student_t_marker"
    roles = ("sigma", "df")
    heavy_tailed = True

    def default_parameters(self, data: Measurements) -> list[Parameter]:
        return [*super().default_parameters(data), degrees_of_freedom(f"{self.marker}.df", self.fixed_df)]

    def outlier_scores(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        scores = mixing_mean(
            *self._distance(data, self.standardise(data, mean, parameters) ** 2), self.get("df", parameters)
        )
        return np.where(like(data.censoring, mean) == 0, scores, np.nan)

    def _weight(self, data: Measurements, squared: Array, parameters: Parameters) -> Array:
        df, (squared, dimension) = self.get("df", parameters), self._distance(data, squared)
        return (df + dimension) / (df + squared)

    def _distance(self, data: Measurements, squared: Array) -> tuple[Array, Array | int]:
        """The squared length and the dimension of the error vector that shares each visit's weight."""
        return squared, 1


class SubjectT(StudentT):
    """One mixing weight for all of a subject's visits."""

    stan_function = "subject_t_marker"

    def log_likelihood(self, data: Measurements, mean: Array, parameters: Parameters, size: int) -> Array:
        squared = sum_by(data.subject, self.standardise(data, mean, parameters) ** 2, size)
        visits = like(np.bincount(data.subject, minlength=size), mean)
        return log_spherical(squared, visits, self.df(parameters)) - visits * np.log(self.get("sigma", parameters))

    def _distance(self, data: Measurements, squared: Array) -> tuple[Array, Array | int]:
        visits = np.bincount(data.subject)
        return sum_by(data.subject, squared, len(visits))[data.subject], like(visits[data.subject], squared)

    def _scale(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        shape = (data.subject.max(initial=0) + 1, *mean.shape[1:])
        return mixing_scale(rng, self.df(parameters), shape)[data.subject]

    def draw_next(
        self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters, past: Array
    ) -> Array:
        sigma, df = self.get("sigma", parameters), self.get("df", parameters)
        spread = df * sigma**2 + (past**2).sum(axis=0)
        weight = spread / rng.chisquare(np.broadcast_to(df + len(past), spread.shape))
        return mean + np.sqrt(weight) * rng.standard_normal(mean.shape)
