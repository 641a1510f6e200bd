"""The t distribution as a Gaussian with a mixing weight."""

import numpy as np
from scipy import special

from jmstan.support.arrays import Array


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
