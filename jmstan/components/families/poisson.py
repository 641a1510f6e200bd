"""Counts whose variance is their mean. The trajectory is the log of their rate, for an exposure of 1."""

import numpy as np
from scipy import special

from jmstan.components.families.base import Family, Measurements, like
from jmstan.support.arrays import Array, Parameters


class Poisson(Family):
    name, link, stan_function = "poisson", "log", "poisson_marker"
    support, is_discrete, takes_exposure = "counts", True, True

    def allows(self, data: Measurements) -> Array:
        return (data.response >= 0) & (data.response % 1 == 0)

    def log_density(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        count, mean = like(data.response, mean), self.log_expected(data, mean)
        return count * mean - np.exp(mean) - special.gammaln(count + 1)

    def draw(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        mean = self.log_expected(data, mean)
        # NumPy's sampler stops near exp(43), which a heavy-tailed effect can pass; there the noise is nil.
        return np.where(mean < 40, rng.poisson(np.exp(np.minimum(mean, 40))), np.exp(mean))

    def moments(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        mean = self.log_expected(data, mean)
        return np.exp(mean), np.exp(mean / 2)

    def linked(self, data: Measurements) -> Array:
        return np.log((data.response + 0.5) / data.trials)

    def log_expected(self, data: Measurements, mean: Array) -> Array:
        return mean if (data.trials == 1).all() else mean + like(np.log(data.trials), mean)
