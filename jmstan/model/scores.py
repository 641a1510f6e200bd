"""Subjects' effects and paths as functions of independent standard normal scores, for integrals over them."""

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from jmstan.model.frozen import FrozenModel
from jmstan.support.arrays import Array, Parameters

DEGREES = 8


def effects_at(frozen: FrozenModel, scores: Array, parameters: Parameters) -> Array:
    """The (subjects, effects, points, draws) effects that have these (subjects, effects, points) scores."""
    distribution = frozen.effects
    factor, own = np.linalg.cholesky(distribution.covariance(parameters)), scores[:, : len(distribution)]
    effects = np.empty((*scores.shape, len(factor)))
    effects[:, : len(distribution)] = np.einsum("dij,njp->nipd", factor, own)
    if (df := distribution.df(parameters)) is not None:
        effects[:, : len(distribution)] *= np.exp(t_stretch(own) @ np.vander(1 / df, DEGREES, increasing=True).T)[
            :, None
        ]
    for drift in frozen.drifts:
        (decay, sd), path = drift.steps(parameters), np.zeros(1)
        for k, place in enumerate(range(drift.effects.start, drift.effects.stop)):
            effects[:, place] = path = decay[k] * path + sd[k] * scores[:, place, :, None]
    return effects


def t_stretch(scores: Array) -> Array:
    """(subjects, points, powers of 1 / df): the log of the factor that takes a Gaussian's length to a t's quantile.

    As a polynomial, it is one that Stan can differentiate by df.
    """
    count, inverse = scores.shape[1], (chebyshev.chebpts1(DEGREES) + 1) / 2
    squared = np.maximum((scores**2).sum(axis=1), 1e-8)[..., None]
    share = special.betaincinv(0.5 / inverse, count / 2, special.chdtrc(count, squared))
    logs = np.log((1 - share) / (share * inverse * squared)) / 2
    return logs @ np.linalg.inv(np.vander(inverse, increasing=True)).T
