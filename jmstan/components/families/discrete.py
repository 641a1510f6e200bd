"""Binary and binomial markers with the logit link, and counts with the log link."""

from __future__ import annotations

import numpy as np
from scipy import special

from jmstan.components.families.base import Family, Measurements, like
from jmstan.components.parameter import Parameter, positive
from jmstan.components.priors import Prior
from jmstan.support.arrays import Array, Parameters

# Keeps working weights away from zero and infinity; the densities themselves are never capped.
_WORKING_RANGE = 25.0


class Discrete(Family):
    is_discrete = True

    def working(
        self, data: Measurements, mean: Array, parameters: Parameters, variance: Array | float = 0.0
    ) -> tuple[Array, Array]:
        mean = np.clip(mean, -_WORKING_RANGE, _WORKING_RANGE)
        expected, scale = self.moments(data, mean, parameters)
        slope = self._response_slope(expected, scale)
        return (data.response - expected) / slope, (slope / scale) ** 2

    def _response_slope(self, expected: Array, scale: Array) -> Array:
        """The derivative of the expected value with respect to the link."""
        return expected


class Binomial(Discrete):
    stan_function = "binomial_marker"

    def log_density(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        count, trials = like(data.response, mean), like(data.trials, mean)
        ways = -np.log1p(trials) - special.betaln(count + 1, trials - count + 1)
        return ways + count * mean - trials * (np.maximum(mean, 0) + np.log1p(np.exp(-abs(mean))))

    def draw(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        return rng.binomial(like(data.trials, mean).astype(int), special.expit(mean)).astype(float)

    def moments(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        expected = like(data.trials, mean) * special.expit(mean)
        return expected, np.sqrt(expected * special.expit(-mean))

    def linked(self, data: Measurements) -> Array:
        return special.logit((data.response + 0.2) / (data.trials + 0.4))

    def _response_slope(self, expected: Array, scale: Array) -> Array:
        return scale**2


class Poisson(Discrete):
    stan_function = "poisson_marker"

    def log_density(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        count = like(data.response, mean)
        return count * mean - np.exp(mean) - special.gammaln(count + 1)

    def draw(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        # NumPy's sampler stops near exp(43), which a heavy-tailed effect can pass; there the noise is nil.
        return np.where(mean < 40, rng.poisson(np.exp(np.minimum(mean, 40))), np.exp(mean))

    def moments(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        return np.exp(mean), np.exp(mean / 2)

    def linked(self, data: Measurements) -> Array:
        return np.log(data.response + 0.5)


class NegativeBinomial(Poisson):
    """Variance mu + mu^2 / dispersion."""

    stan_function = "negative_binomial_marker"
    roles = ("dispersion",)

    def default_parameters(self, data: Measurements) -> list[Parameter]:
        return [positive(self.parameters["dispersion"], "dispersion", 3.0, Prior("lognormal", (1.0, 2.0)))]

    def log_density(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        count, size = like(data.response, mean), self.get("dispersion", parameters)
        ways = special.gammaln(count + size) - special.gammaln(size) - special.gammaln(count + 1)
        return ways + count * mean + size * np.log(size) - (count + size) * np.logaddexp(mean, np.log(size))

    def draw(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        size = np.broadcast_to(self.get("dispersion", parameters), mean.shape)
        frailty = np.maximum(rng.gamma(size) / size, 1e-300)
        return super().draw(rng, data, mean + np.log(frailty), parameters)

    def moments(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        expected = np.exp(mean)
        return expected, np.sqrt(expected + expected**2 / self.get("dispersion", parameters))
