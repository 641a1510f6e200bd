"""Gaussian errors, with values censored at a detection limit."""

from typing import ClassVar

import numpy as np
from scipy import special

from jmstan.components.families.base import Family, Measurements, like
from jmstan.components.mixing import log_spherical, mixing_scale
from jmstan.components.parameter import Parameter, half_t, positive
from jmstan.support.arrays import Array, Parameters

DIFFERENCE = 1e-3  # in SDs: small against a log CDF's curvature, and large against round-off
LEAST_WEIGHT = 0.02  # of a censored value, whose curvature vanishes far past its limit and is negative in a t's tail


class Normal(Family):
    name, link, stan_function = "normal", "identity", "normal_marker"
    roles: ClassVar[tuple[str, ...]] = ("sigma",)
    is_additive = takes_limits = True

    def default_parameters(self, data: Measurements) -> list[Parameter]:
        sd = float(data.response.std())
        return [] if self.sigma_varies else [positive(self.parameters["sigma"], "sigma", sd / 2, half_t(2.5 * sd))]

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
            side, step = data.censoring[censored], DIFFERENCE
            below, at, above = (
                self._log_cdf(shift - side * residual[censored], parameters) for shift in (-step, 0, step)
            )
            weight[censored] = np.clip((2 * at - above - below) / step**2, LEAST_WEIGHT, 1)
            residual[censored] = side * (above - below) / (2 * step) / weight[censored]
        return residual * sigma, weight / sigma**2

    def improve(self, data: Measurements, mean: Array, parameters: Parameters, variance: Array) -> dict[str, Array]:
        if self.sigma_varies:
            return {}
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

    def _weight(self, data: Measurements, squared: Array, parameters: Parameters) -> Array:
        return np.ones(len(squared))

    def _scale(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        return mixing_scale(rng, self.df(parameters), mean.shape)

    def _log_cdf(self, x: Array, parameters: Parameters) -> Array:
        df = self.df(parameters)
        return special.log_ndtr(x) if df is None else np.log(np.maximum(special.stdtr(df, x), 1e-300))
