"""Positive measurements whose SD is proportional to their mean: the variance is mu^2 / shape."""

from math import log

import numpy as np
from scipy import special

from jmstan.components.families.base import Family, Measurements, like
from jmstan.components.parameter import Parameter, positive
from jmstan.components.priors import Prior
from jmstan.support.arrays import Array, Parameters


class Gamma(Family):
    name, link, stan_function = "gamma", "log", "gamma_marker"
    support, remedy = "positive numbers", 'for values below a detection limit model log({marker}) with "normal" errors'
    roles = ("shape",)

    def allows(self, data: Measurements) -> Array:
        return data.response > 0

    def default_parameters(self, data: Measurements) -> list[Parameter]:
        # The log's variance is about 1 / shape. As for sigma, the start gives the errors half of the SD.
        start = float(4 / self.linked(data).var())
        return [positive(self.parameters["shape"], "dispersion", start, Prior("lognormal", (log(start), 2.0)))]

    def log_density(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        log_value, shape = like(self.linked(data), mean), self.get("shape", parameters)
        log_ratio = log_value - mean
        return shape * (np.log(shape) + log_ratio - np.exp(log_ratio)) - special.gammaln(shape) - log_value

    def working(
        self, data: Measurements, mean: Array, parameters: Parameters, variance: Array | float = 0.0
    ) -> tuple[Array, Array]:
        return np.expm1(self.linked(data) - mean), np.full(len(mean), self.get("shape", parameters))

    def improve(self, data: Measurements, mean: Array, parameters: Parameters, variance: Array) -> dict[str, Array]:
        """Scale the shape by the expected deviance over the observed, both of which go about as 1 / shape."""
        log_ratio, shape = self.linked(data) - mean, self.get("shape", parameters)
        observed = np.nanmean(np.expm1(log_ratio) - log_ratio)
        return {self.parameters["shape"]: shape * (np.log(shape) - special.digamma(shape)) / observed}

    def draw(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        shape = np.broadcast_to(self.get("shape", parameters), mean.shape)
        return np.maximum(np.exp(mean) * rng.gamma(shape) / shape, np.finfo(float).tiny)  # a small shape underflows

    def moments(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        return np.exp(mean), np.exp(mean) / np.sqrt(self.get("shape", parameters))

    def linked(self, data: Measurements) -> Array:
        return np.log(data.response)
