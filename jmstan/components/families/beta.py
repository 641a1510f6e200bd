"""Proportions without a number of trials: the variance is mu (1 - mu) / (1 + precision)."""

from math import log

import numpy as np
from scipy import special

from jmstan.components.families.base import WORKING_RANGE, Family, Measurements, like
from jmstan.components.parameter import Parameter, positive
from jmstan.components.priors import Prior
from jmstan.support.arrays import Array, Parameters


class Beta(Family):
    name, link, stan_function = "beta", "logit", "beta_marker"
    support, example = "numbers strictly between 0 and 1", 0.5
    remedy = 'write a percentage as I({marker} / 100); for a count out of a total use "binomial"'
    roles = ("precision",)
    is_bounded = True

    def allows(self, data: Measurements) -> Array:
        return (data.response > 0) & (data.response < 1)

    def default_parameters(self, data: Measurements) -> list[Parameter]:
        # As for sigma, the start gives the errors about half of the SD.
        level = data.response.mean()
        start = float(4 * level * (1 - level) / data.response.var() - 1)
        return [positive(self.parameters["precision"], "dispersion", start, Prior("lognormal", (log(start), 2.0)))]

    def log_density(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        value, (a, b) = like(data.response, mean), self._shapes(mean, parameters)
        constant = special.gammaln(self.get("precision", parameters)) - special.gammaln(a) - special.gammaln(b)
        return constant + (a - 1) * np.log(value) + (b - 1) * np.log1p(-value)

    def working(
        self, data: Measurements, mean: Array, parameters: Parameters, variance: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """The score is linear in the measurement's logit, whose mean and variance are digammas and trigammas."""
        a, b = self._shapes(np.clip(mean, -WORKING_RANGE, WORKING_RANGE), parameters)
        slope, spread = a * b / (a + b), special.polygamma(1, a) + special.polygamma(1, b)
        residual = self.linked(data) - special.digamma(a) + special.digamma(b)
        return residual / (slope * spread), slope**2 * spread

    def improve(self, data: Measurements, mean: Array, parameters: Parameters, variance: Array) -> dict[str, Array]:
        """Scale the precision by the expected deviance over the observed, both of which go about as its inverse."""
        precision, expected, observed = self.get("precision", parameters), 0.0, 0.0
        for share, value in ((special.expit(mean), data.response), (special.expit(-mean), 1 - data.response)):
            gap = np.log(share) + special.digamma(precision) - special.digamma(share * precision)
            expected += np.nanmean(share * gap)
            observed += np.nanmean(special.rel_entr(share, value))
        return {self.parameters["precision"]: precision * expected / observed}

    def draw(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        tiny = np.finfo(float).tiny  # near either end, shapes and draws round to the end itself
        a, b = (np.maximum(shape, tiny) for shape in self._shapes(mean, parameters))
        return np.clip(rng.beta(a, b), tiny, np.nextafter(1, 0))

    def moments(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        expected = special.expit(mean)
        return expected, np.sqrt(expected * special.expit(-mean) / (1 + self.get("precision", parameters)))

    def linked(self, data: Measurements) -> Array:
        return special.logit(data.response)

    def _shapes(self, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        precision = self.get("precision", parameters)
        return precision * special.expit(mean), precision * special.expit(-mean)
