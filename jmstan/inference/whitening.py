"""The linear map from the sampler's coordinates to the model's, learned so that the posterior looks standard normal.

A position is the population's coordinates u, then each effect's coordinate for every subject:

    unconstrained parameters = location + scale u
    z_i (see stan_models/steps/effects.stan) = shear_i u + stretch_i * position_i
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jmstan.arrays import Array, spread
from jmstan.engines.base import Target
from jmstan.errors import EngineError
from jmstan.inference.stan_data import Data

DIFFERENCE = 1e-4
NEWTON_STEPS = 40
CURVATURE_DRAWS = 12


@dataclass(frozen=True)
class Whitening:
    location: Array
    scale: Array
    shear: Array  # (subjects, effects, parameters)
    stretch: Array  # (subjects, effects)

    @classmethod
    def plain(cls, location: Array, scale: Array, subjects: int, effects: int) -> Whitening:
        return cls(location, scale, np.zeros((subjects, effects, len(location))), np.ones((subjects, effects)))

    @property
    def dimension(self) -> int:
        return len(self.location) + self.shear[:, :, 0].size

    def data(self) -> Data:
        return {
            "location": self.location,
            "scale": self.scale,
            "shear": self.shear.transpose(1, 0, 2),
            "stretch": self.stretch.T,
        }

    def split(self, positions: Array) -> tuple[Array, Array]:
        """(draws, parameters) and (subjects, effects, draws)."""
        size = len(self.location)
        return positions[:, :size], positions[:, size:].reshape(len(positions), self.shear.shape[1], -1).T

    def join(self, population: Array, own: Array) -> Array:
        return np.hstack([population, own.T.reshape(len(population), -1)])


def at_the_mode(target: Target, whitening: Whitening, held: Array) -> Whitening:
    """Move to the population parameters' mode by Newton's method, and scale them by its curvature.

    Every subject stays at its conditional mean: in the joint mode the effects would fit the event times.
    The `held` parameters, whose mode that would bias, keep their place and scale.
    """
    moving = np.flatnonzero(~held)

    def slopes(points: Array) -> tuple[Array, Array]:
        positions = np.zeros((len(points), whitening.dimension))
        positions[:, moving] = points
        heights, gradients = target.gradients(positions)
        return heights, gradients[:, moving]

    point = np.zeros(len(moving))
    for _ in range(NEWTON_STEPS):
        heights, gradients = slopes(point + np.eye(len(point) + 1, len(point), -1) * DIFFERENCE)
        if not np.isfinite(gradients).all() or not np.isfinite(heights).all():
            raise EngineError("The log density is not finite at the starting values. Check the data for wild values.")
        hessian = (gradients[0] - gradients[1:]) / DIFFERENCE
        curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        # In the starting scale, a default prior alone has a curvature of about 0.1 / subjects.
        root = axes / np.sqrt(np.maximum(abs(curvature), 0.1 / len(whitening.shear)))
        step = root @ (root.T @ gradients[0])
        if step @ gradients[0] < 0.1:
            break
        step /= max(1, abs(step).max() / np.sqrt(len(whitening.shear)))
        better = (step / 2**k for k in range(20) if slopes((point + step / 2**k)[None])[0][0] > heights[0])
        if (step := next(better, None)) is None:
            break
        point = point + step
    scale = whitening.scale.copy()
    # The symmetric root does not depend on the signs or the order of the axes.
    scale[:, moving] = scale[:, moving] @ root @ axes.T
    return replace(whitening, location=whitening.location + whitening.scale[:, moving] @ point, scale=scale)


def refine(target: Target, whitening: Whitening, draws: Array) -> tuple[Whitening, Array]:
    """A better map from (chains, draws, dimension) positions, and the chains' last positions under it."""
    positions = draws.reshape(-1, draws.shape[2])
    shear = _shear(target, whitening, positions[spread(len(positions), CURVATURE_DRAWS)])
    population, own = whitening.split(positions)
    population_slope, own_slope = whitening.split(np.nan_to_num(target.gradients(positions)[1]))
    own = own - shear @ population.T
    population_slope = population_slope + own_slope.reshape(-1, len(positions)).T @ shear.reshape(-1, shear.shape[2])
    scale = _balance(population.T[None], population_slope.T[None])[0]
    stretch = _balance(own.reshape(-1, 1, len(positions)), own_slope.reshape(-1, 1, len(positions))).reshape(-1, shear.shape[1], 1)
    last = np.arange(1, len(draws) + 1) * draws.shape[1] - 1
    start = whitening.join(np.linalg.solve(scale, population[last].T).T, own[:, :, last] / stretch)
    refined = Whitening(
        whitening.location,
        whitening.scale @ scale,
        (whitening.shear + whitening.stretch[:, :, None] * shear) @ scale,
        whitening.stretch * stretch[:, :, 0],
    )
    return refined, start


def _shear(target: Target, whitening: Whitening, positions: Array) -> Array:
    """How each subject's conditional mean follows u, from the average Hessian.

    Subjects are independent given u, so one difference moves the same effect of them all.
    """
    subjects, effects, size = whitening.shear.shape
    moves = np.zeros((1 + size + effects, whitening.dimension))
    moves[1 : size + 1, :size] = np.eye(size)
    moves[size + 1 :, size:] = np.repeat(np.eye(effects), subjects, axis=1)
    curvature = np.zeros((subjects, effects, size + effects))
    for position in positions:
        slopes = whitening.split(np.nan_to_num(target.gradients(position + DIFFERENCE * moves)[1]))[1]
        curvature += (slopes[:, :, :1] - slopes[:, :, 1:]) / DIFFERENCE / len(positions)
    # Heavy tails are not concave everywhere; an average of few draws can come out too flat.
    own = _power(curvature[:, :, size:], -1, least=0.5)
    return -own @ curvature[:, :, :size]


def _balance(points: Array, slopes: Array) -> Array:
    """The Cholesky factors of the geometric mean of the points' covariance and the slopes' inverse covariance.

    For a Gaussian that is the covariance itself, without sampling noise.
    """

    def covariance(x: Array) -> Array:
        centred = x - x.mean(axis=2, keepdims=True)
        return (centred @ centred.mT + np.eye(x.shape[1])) / (x.shape[2] + 1)

    root = np.linalg.cholesky(covariance(points))
    return np.linalg.cholesky(root @ _power(root.mT @ covariance(slopes) @ root, -0.5, least=1e-6) @ root.mT)


def _power(matrices: Array, exponent: float, least: float) -> Array:
    values, axes = np.linalg.eigh((matrices + matrices.mT) / 2)
    return axes * np.maximum(values, least)[:, None, :] ** exponent @ axes.mT
