"""The map from the sampler's coordinates to the model's, learned so that the posterior looks standard normal.

A position is the population's coordinates u, then each effect's coordinate for every subject:

    unconstrained parameters = location + scale u
    z_i (see stan_models/fast/joint.stan) = shift_i + shear_i u + stretch_i * exp(swell_i u) * position_i
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jmstan.inference.nuts.stan_data import Data
from jmstan.stan.engines.base import Target
from jmstan.support.arrays import Array, spread
from jmstan.support.errors import EngineError

DIFFERENCE = 1e-4
WILDEST_SLOPE = 1e6
NEWTON_STEPS = 40
NEGLIGIBLE = 0.03  # leaving a coupling out adds this much to the tangle


@dataclass(frozen=True)
class Whitening:
    location: Array
    scale: Array
    shift: Array  # (subjects, coordinates)
    stretch: Array
    shear: Array  # (subjects, coordinates, parameters)
    swell: Array

    @classmethod
    def plain(cls, location: Array, scale: Array, subjects: int, coordinates: int) -> Whitening:
        none = np.zeros((subjects, coordinates, len(location)))
        return cls(location, scale, none[:, :, 0], none[:, :, 0] + 1, none, none)

    @property
    def dimension(self) -> int:
        return len(self.location) + self.shear[:, :, 0].size

    def data(self) -> Data:
        data = {"location": self.location, "scale": self.scale, "stretch": self.stretch.T}
        for name, coupling in {"shear": np.dstack([self.shift, self.shear]), "swell": self.swell}.items():
            directions = _directions(coupling, least=1e-9)
            data |= {name: (coupling @ directions).swapaxes(0, 1), f"{name}_directions": directions.T}
        sizes = {f"n_{name}s": data[name].shape[2] for name in ("shear", "swell")}
        return data | sizes | {"swells": int(self.swell.any())}

    def hastened(self, factor: float) -> Whitening:
        """The same, with u moving `factor` times as fast."""
        return replace(self, scale=self.scale * factor, shear=self.shear * factor, swell=self.swell * factor)

    def split(self, positions: Array) -> tuple[Array, Array]:
        """(draws, parameters) and (subjects, effects, draws)."""
        size = len(self.location)
        return positions[:, :size], positions[:, size:].reshape(len(positions), self.shear.shape[1], -1).T

    def join(self, population: Array, own: Array) -> Array:
        return np.hstack([population, own.T.reshape(len(population), -1)])


@dataclass(frozen=True)
class Refined:
    whitening: Whitening
    positions: Array  # about where the chains ended, in the new coordinates
    tangle: float  # 1 + the largest variance of u's gradient that u leaves unexplained; 1 for a Gaussian
    moved: float  # how many SDs the draws' mean lay from the old location


def at_the_mode(target: Target, whitening: Whitening, starts: Array, held: Array) -> Whitening:
    """Climb from the best of the starts to the parameters' mode by Newton's method, and scale by its curvature.

    Every subject stays at its conditional mean: in the joint mode the effects would fit the event times.
    The `held` parameters, whose mode that would bias, keep their place and scale.
    """
    size, moving = len(held), np.flatnonzero(~held)
    origins = np.zeros((len(starts), whitening.dimension))
    origins[:, :size] = np.linalg.solve(whitening.scale, (starts - whitening.location).T).T
    origin = origins[target.gradients(origins)[0].argmax()]

    def slopes(points: Array) -> tuple[Array, Array]:
        positions = np.tile(origin, (len(points), 1))
        positions[:, moving] = points
        heights, gradients = target.gradients(positions)
        return heights, gradients[:, moving]

    point = origin[moving]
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
    origin[moving], scale = point, whitening.scale.copy()
    # The symmetric root does not depend on the signs or the order of the axes.
    scale[:, moving] = scale[:, moving] @ root @ axes.T
    return replace(whitening, location=whitening.location + whitening.scale @ origin[:size], scale=scale)


def refine(target: Target, whitening: Whitening, draws: Array, swells: bool, haste: float, hessians: int) -> Refined:
    """A better map, from (chains, draws, dimension) positions under this one, in which u has an SD near 1 / haste.

    It takes the Hessian at `hessians` of the draws.
    """
    positions = draws.reshape(-1, draws.shape[2])
    population, own = whitening.split(positions - positions.mean(axis=0))
    centre, middle = whitening.split(positions.mean(axis=0, keepdims=True))
    some = spread(len(positions), hessians)
    shear, swell = _couplings(target, whitening, positions[some], own[:, :, some])
    if not swells:
        swell = -whitening.swell
    population_slope, own_slope = whitening.split(np.nan_to_num(target.gradients(positions)[1], copy=False))
    own -= shear @ population.T
    population_slope += np.tensordot(own_slope, shear, ((0, 1), (0, 1)))
    population_slope += np.tensordot(own_slope * own, swell, ((0, 1), (0, 1)))
    # In place, as each of these arrays is as large as the draws.
    growth = swell @ population.T
    np.exp(growth.clip(-2, 2, out=growth), out=growth)
    own /= growth
    own_slope *= growth
    del growth
    if not abs(population_slope).max() < WILDEST_SLOPE:
        raise EngineError("The chains ran off to where the density is not smooth. Check the data for wild values.")
    scale, tangle = _balance(population * haste, population_slope / haste)
    scale /= haste
    stretch = ((own.var(axis=2) + 1 / len(positions)) / (own_slope.var(axis=2) + 1 / len(positions))) ** 0.25

    last = np.arange(1, len(draws) + 1) * draws.shape[1] - 1
    start = whitening.join(np.linalg.solve(scale, population[last].T).T, own[:, :, last] / stretch[:, :, None])
    # The two maps in turn, to first order in u.
    old = whitening.stretch * np.exp(whitening.swell @ centre[0])
    refined = Whitening(
        whitening.location + whitening.scale @ centre[0],
        whitening.scale @ scale,
        whitening.shift + whitening.shear @ centre[0] + old * middle[:, :, 0],
        old * stretch,
        _thinned((whitening.shear + old[:, :, None] * (shear + middle * whitening.swell)) @ scale),
        _thinned((whitening.swell + swell) @ scale),
    )
    return Refined(refined, start, tangle, float(abs(np.linalg.solve(scale, centre[0])).max()))


def _thinned(coupling: Array) -> Array:
    """Without the directions of u that the effects hardly follow, as each costs a pass over the subjects."""
    directions = _directions(coupling, NEGLIGIBLE)
    return coupling @ directions @ directions.T


def _directions(coupling: Array, least: float) -> Array:
    """The strongest direction, and all along which the squared coupling sums to more than `least`."""
    strengths, axes = np.linalg.eigh(np.tensordot(coupling, coupling, ((0, 1), (0, 1))))
    return axes[:, -max(1, (strengths > least).sum()) :]


def _couplings(target: Target, whitening: Whitening, positions: Array, own: Array) -> tuple[Array, Array]:
    """How each subject's conditional mean and log SD follow u, from the Hessians at some draws.

    Subjects are independent given u, so one difference moves the same coordinate of them all.
    """
    subjects, width, size = whitening.shear.shape
    moves = np.zeros((1 + size + width, whitening.dimension))
    moves[1 : size + 1, :size] = np.eye(size)
    moves[size + 1 :, size:] = np.repeat(np.eye(width), subjects, axis=1)
    own = own - own.mean(axis=2, keepdims=True)
    curvature, trend = np.zeros((2, subjects, width, size + width))
    stiffness = np.ones((subjects, width))
    for position, deviation in zip(positions, own.transpose(2, 0, 1), strict=True):
        slopes = whitening.split(np.nan_to_num(target.gradients(position + DIFFERENCE * moves)[1]))[1]
        here = (slopes[:, :, :1] - slopes[:, :, 1:]) / DIFFERENCE / len(positions)
        curvature += here
        trend += here * deviation[:, :, None]
        stiffness += abs(np.diagonal(here[:, :, size:], axis1=1, axis2=2)) * deviation**2
    # Heavy tails are not concave everywhere; an average of few draws can come out too flat.
    shear = -_power(curvature[:, :, size:], -1, least=0.5) @ curvature[:, :, :size]
    return shear, -(trend[:, :, :size] + trend[:, :, size:] @ shear) / stiffness[:, :, None]


def _balance(points: Array, slopes: Array) -> tuple[Array, float]:
    """A root of the geometric mean of the points' covariance and the slopes' inverse covariance, and the tangle.

    For a Gaussian that mean is the covariance itself, without sampling noise, and the points predict the slopes.
    """
    points, slopes = points - points.mean(axis=0), slopes - slopes.mean(axis=0)
    count, size = points.shape
    root = np.linalg.cholesky(points.T @ points + np.eye(size))
    ratio = root.T @ (slopes.T @ slopes + np.eye(size)) @ root
    balanced = np.linalg.cholesky(root @ _power(ratio[None], -0.5, least=1e-6)[0] @ root.T)
    unexplained = (slopes - points @ np.linalg.lstsq(points, slopes)[0]) @ balanced
    return balanced, 1 + float(np.linalg.norm(unexplained, 2) ** 2 / (count - size - 1))


def _power(matrices: Array, exponent: float, least: float) -> Array:
    values, axes = np.linalg.eigh((matrices + matrices.mT) / 2)
    return axes * np.maximum(values, least)[:, None, :] ** exponent @ axes.mT
