"""Successes out of a number of trials, or out of one."""

import numpy as np
from scipy import special

from jmstan.components.families.base import Family, Measurements, like
from jmstan.support.arrays import Array, Parameters


class Binomial(Family):
    name, link, stan_function = "binomial", "logit", "binomial_marker"
    support = "whole numbers from 0 to trials"
    is_discrete = is_bounded = takes_trials = True

    def allows(self, data: Measurements) -> Array:
        count, trials = data.response, data.trials
        return (count % 1 == 0) & (trials % 1 == 0) & (count >= 0) & (trials >= np.maximum(count, 1))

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
        return special.logit((data.response + 0.2) / (data.trials + 0.4))  # finite for none and for all

    def _response_slope(self, expected: Array, scale: Array) -> Array:
        return scale**2


class Bernoulli(Binomial):
    name, support, takes_trials = "bernoulli", "0 or 1", False
