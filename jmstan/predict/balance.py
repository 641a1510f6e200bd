"""Make a few posterior draws stand for all of them.

The draws are weighted so that their mean is the posterior's. Whatever is linear in the parameters then has no
error from the choice of draws, which is most of a risk's dependence on them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from jmstan.support.arrays import Array, Parameters, count_draws

DRAWS_PER_DIRECTION = 4  # with fewer, the weights that balance them grow too uneven


@dataclass(frozen=True)
class Balance:
    weights: Array
    directions: Array  # (draws, balanced directions), orthonormal and centred
    posterior_size: float

    @classmethod
    def of(cls, scores: Array, posterior_size: float) -> Balance:
        """`scores` are the chosen draws' rows of `standardise`."""
        count = len(scores)
        scores = scores[:, : count // DRAWS_PER_DIRECTION]
        tilt = np.zeros(scores.shape[1])
        for _ in range(8):
            weights = special.softmax(scores @ tilt)
            mean = weights @ scores
            tilt -= np.linalg.lstsq((scores - mean).T @ ((scores - mean) * weights[:, None]), mean)[0]
        if not (weights @ weights < 2 / count and (abs(mean) < 1e-3).all()):
            return cls(np.full(count, 1 / count), scores[:, :0], posterior_size)
        return cls(weights, np.linalg.qr(scores - scores.mean(axis=0)).Q, posterior_size)

    def mean(self, by_draw: Array) -> Array:
        return np.einsum("...d,d->...", by_draw, self.weights)

    def errors(self, by_draw: Array) -> tuple[Array, Array]:
        """The Monte Carlo error of `mean`: the part that more effort would lessen, and that from the fit's chains."""
        count, size = self.directions.shape
        centred = by_draw - by_draw.mean(axis=-1, keepdims=True)
        total = (centred**2).sum(axis=-1)
        linear = (np.einsum("...d,dg->...g", centred, self.directions) ** 2).sum(axis=-1)
        rest = np.maximum(total - linear, 0) / (count - size - 1)
        return np.sqrt(rest * (self.weights @ self.weights)), np.sqrt(linear / count / self.posterior_size)


def standardise(posterior: Parameters, names: Sequence[str]) -> Array:
    """(draws, directions) with mean 0 and covariance I. The first names make the first directions."""
    columns = [posterior[name] for name in names if posterior[name].ndim == 1 and np.ptp(posterior[name]) > 0]
    if not columns:
        return np.zeros((count_draws(posterior), 0))
    centred = np.array([(values - values.mean()) / np.ptp(values) for values in columns]).T
    directions, triangle = np.linalg.qr(centred[:, : len(centred) - 1])
    return directions[:, abs(np.diag(triangle)) > 1e-8] * np.sqrt(len(centred))
