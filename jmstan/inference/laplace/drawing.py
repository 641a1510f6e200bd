"""Draws from the Gaussian, with those of the subjects' effects and of any Cox jumps that go with them."""

import numpy as np

from jmstan.inference.draws import EFFECT_CELLS, LEAST_EFFECT_DRAWS, MOST_EFFECT_DRAWS, Draws
from jmstan.inference.laplace.gaussian import Gaussian
from jmstan.inference.laplace.marginal import Marginal
from jmstan.inference.matching import exactly
from jmstan.support.arrays import Array


def draw(marginal: Marginal, gaussian: Gaussian, count: int, rng: np.random.Generator) -> Draws:
    size, cells = len(gaussian.mean), gaussian.top.means.size
    normal = rng.standard_normal((count, size))
    if count >= 2 * size:
        normal = exactly(normal, np.zeros(size), np.eye(size))
    # A bounded parameter's excess would be magnified by its transform, so that keeps the Gaussian's own spread.
    is_plain = np.array([np.isinf(row.lower) and not row.shrunk_by for row in marginal.coordinates.table.free])
    covariance = gaussian.root @ gaussian.root.T + gaussian.excess * np.outer(is_plain, is_plain)
    offsets = normal @ np.linalg.cholesky(covariance).T
    parameters, first = marginal.coordinates.constrain(gaussian.mean + offsets)[0], cells
    for cox in marginal.cox.values():
        span, jumps = slice(first, first := first + len(cox.shape)), np.empty((count, len(cox.shape)))
        for row, offset in zip(jumps, offsets, strict=True):
            row[:] = np.exp(gaussian.middle[span] + offset @ gaussian.responses[:, span])
            row *= rng.gamma(cox.shape) / cox.shape
        parameters[cox.name] = jumps
    thinning = -(-count // int(np.clip(EFFECT_CELLS // cells, LEAST_EFFECT_DRAWS, MOST_EFFECT_DRAWS)))
    effects = _effects(gaussian, offsets[::thinning].astype(np.float32), rng)
    return Draws({name: values[None] for name, values in parameters.items()}, {}, effects[None], thinning)


def _effects(gaussian: Gaussian, offsets: Array, rng: np.random.Generator) -> Array:
    """(draws, subjects, effects): Gaussian, with each subject's own covariance and a mean that follows the draw."""
    shape, cells = gaussian.top.means.shape, gaussian.top.means.size
    values, axes = np.linalg.eigh(gaussian.top.covariances)
    roots = (axes * np.sqrt(abs(values))[:, None]).astype(np.float32)
    effects = offsets @ gaussian.responses[:, :cells]
    effects += gaussian.middle[:cells].astype(np.float32)
    effects = effects.reshape(len(offsets), *shape)
    for first in range(0, len(roots), 1000):
        some = roots[first : first + 1000]
        normal = rng.standard_normal((len(some), len(offsets), shape[1]), np.float32)
        effects[:, first : first + 1000] += (normal @ some.mT).swapaxes(0, 1)
    return effects
