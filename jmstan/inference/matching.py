"""Draws that stand for a Gaussian whose moments are known."""

import numpy as np
from scipy import linalg

from jmstan.support.arrays import Array


def exactly(draws: Array, mean: Array, covariance: Array) -> Array:
    """The draws, nudged to exactly this mean and covariance, so that summaries show the estimates."""
    centred = draws - draws.mean(axis=0)
    whitened = linalg.solve_triangular(
        np.linalg.cholesky(centred.T @ centred / (len(draws) - 1)), centred.T, lower=True
    )
    return mean + (np.linalg.cholesky(covariance) @ whitened).T
