"""Counts with the variance mu + mu^2 / dispersion."""

import numpy as np
from scipy import special

from jmstan.components.families.base import Measurements, like
from jmstan.components.families.poisson import Poisson
from jmstan.components.parameter import Parameter, positive
from jmstan.components.priors import Prior
from jmstan.support.arrays import Array, Parameters


class NegativeBinomial(Poisson):
    name, stan_function = "negative-binomial", "negative_binomial_marker"
    roles = ("dispersion",)

    def default_parameters(self, data: Measurements) -> list[Parameter]:
        return [positive(self.parameters["dispersion"], "dispersion", 3.0, Prior("lognormal", (1.0, 2.0)))]

    def log_density(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        count, size = like(data.response, mean), self.get("dispersion", parameters)
        mean = self.log_expected(data, mean)
        ways = special.gammaln(count + size) - special.gammaln(size) - special.gammaln(count + 1)
        return ways + count * mean + size * np.log(size) - (count + size) * np.logaddexp(mean, np.log(size))

    def draw(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        size = np.broadcast_to(self.get("dispersion", parameters), mean.shape)
        frailty = np.maximum(rng.gamma(size) / size, 1e-300)
        return super().draw(rng, data, mean + np.log(frailty), parameters)

    def moments(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        expected = np.exp(self.log_expected(data, mean))
        return expected, np.sqrt(expected + expected**2 / self.get("dispersion", parameters))
