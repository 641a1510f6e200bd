"""The map from the sampler's coordinates to the model's, learned so that the posterior looks standard normal.

A position is the population's coordinates u, then each effect's coordinate for every subject, then the cells
of any drifts:

    unconstrained parameters = location + scale u
    z_i (see stan_models/fast/joint.stan) = shift_i + mean_slopes_i u + effect_scale_i * exp(sd_slopes_i u) * position_i
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from jmstan.inference.nuts.stan_data import Data
from jmstan.stan.engines.base import Target
from jmstan.support.arrays import Array, spread
from jmstan.support.errors import EngineError
from jmstan.support.newton import maximise, positive_eigen

DIFFERENCE = 1e-4
WILDEST_SLOPE = 1e6
NEWTON_STEPS = 40
PATH_HESSIANS = 3
NEGLIGIBLE = 0.03  # leaving a coupling out adds this much to the dependence


@dataclass(frozen=True)
class Whitening:
    location: Array
    scale: Array
    shift: Array  # (subjects, coordinates)
    effect_scale: Array
    mean_slopes: Array  # (subjects, coordinates, parameters)
    sd_slopes: Array
    # Each cell's subject and coordinate. The coordinates after a path's end are in no position.
    cells: Array = field(default_factory=lambda: np.empty((2, 0), int))

    @classmethod
    def plain(cls, location: Array, scale: Array, subjects: int, coordinates: int) -> Whitening:
        none = np.zeros((subjects, coordinates, len(location)))
        return cls(location, scale, none[:, :, 0], none[:, :, 0] + 1, none, none)

    @property
    def effects(self) -> int:
        """How many coordinates every subject has."""
        return int(self.cells[1].min(initial=self.shift.shape[1]))

    @property
    def dimension(self) -> int:
        return len(self.location) + len(self.shift) * self.effects + self.cells.shape[1]

    def data(self) -> Data:
        data, count = {"location": self.location, "scale": self.scale}, self.effects
        data |= {"effect_scale": self.effect_scale[:, :count].T, "path_scale": self.effect_scale[*self.cells]}
        for name, coupling in {"mean": np.dstack([self.shift, self.mean_slopes]), "log_sd": self.sd_slopes}.items():
            axes = _directions(coupling, least=1e-9)
            data |= {f"{name}_loadings": (coupling[:, :count] @ axes).swapaxes(0, 1), f"{name}_directions": axes.T}
            data[f"path_{name}_loadings"] = coupling[*self.cells] @ axes
        sizes = {f"n_{name}_directions": len(data[f"{name}_directions"]) for name in ("mean", "log_sd")}
        return data | sizes | {"has_log_sd": int(self.sd_slopes.any())}

    def sped_up(self, factor: float) -> Whitening:
        """The same, with u moving `factor` times as fast."""
        return replace(
            self, scale=self.scale * factor, mean_slopes=self.mean_slopes * factor, sd_slopes=self.sd_slopes * factor
        )

    def split(self, positions: Array) -> tuple[Array, Array]:
        """(draws, parameters) and (subjects, effects, draws)."""
        size = len(self.location)
        end = size + len(self.shift) * self.effects
        own = positions[:, size:end].reshape(len(positions), self.effects, -1).T
        if self.cells.size:
            own = np.pad(own, ((0, 0), (0, self.shift.shape[1] - self.effects), (0, 0)))
            own[*self.cells] = positions[:, end:].T
        return positions[:, :size], own

    def join(self, population: Array, own: Array) -> Array:
        return np.hstack([population, own[:, : self.effects].T.reshape(len(population), -1), own[*self.cells].T])


@dataclass(frozen=True)
class Refined:
    whitening: Whitening
    positions: Array  # about where the chains ended, in the new coordinates
    dependence: float  # 1 + the largest variance of u's gradient that u leaves unexplained; 1 for a Gaussian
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

    roots, subjects = [], len(whitening.mean_slopes)

    def direction(points: Array, _: Array) -> tuple[Array, Array]:
        heights, gradients = slopes(points + np.eye(len(moving) + 1, len(moving), -1) * DIFFERENCE)
        if not np.isfinite(gradients).all() or not np.isfinite(heights).all():
            raise EngineError("The log density is not finite at the starting values. Check the data for wild values.")
        # In the starting scale, a default prior alone has a curvature of about 0.1 / subjects.
        curvature, axes = positive_eigen((gradients[0] - gradients[1:]) / DIFFERENCE, 0.1 / subjects)
        roots.append(axes / np.sqrt(curvature) @ axes.T)  # symmetric, so free of the axes' signs and order
        step = axes @ (gradients[0] @ axes / curvature)
        return step[None] / max(1, abs(step).max() / np.sqrt(subjects)), np.array([step @ gradients[0] < 0.1])

    origin[moving] = maximise(origin[None, moving], direction, lambda points, _: slopes(points)[0], NEWTON_STEPS)[0][0]
    scale = whitening.scale.copy()
    scale[:, moving] = scale[:, moving] @ roots[-1]
    return replace(whitening, location=whitening.location + whitening.scale @ origin[:size], scale=scale)


def refine(
    target: Target, whitening: Whitening, draws: Array, varies_sd: bool, speed_up: float, hessians: int
) -> Refined:
    """A better map, from (chains, draws, dimension) positions under this one, in which u has an SD near 1 / speed_up.

    It takes the Hessian at `hessians` of the draws.
    """
    positions = draws.reshape(-1, draws.shape[2])
    population, own = whitening.split(positions - positions.mean(axis=0))
    centre, middle = whitening.split(positions.mean(axis=0, keepdims=True))
    some = spread(len(positions), hessians)
    mean_slopes, sd_slopes = _couplings(target, whitening, positions[some], own[:, :, some])
    if not varies_sd:
        sd_slopes = -whitening.sd_slopes
    population_slope, own_slope = whitening.split(np.nan_to_num(target.gradients(positions)[1], copy=False))
    own -= mean_slopes @ population.T
    population_slope += np.tensordot(own_slope, mean_slopes, ((0, 1), (0, 1)))
    population_slope += np.tensordot(own_slope * own, sd_slopes, ((0, 1), (0, 1)))
    # In place, as each of these arrays is as large as the draws.
    growth = sd_slopes @ population.T
    np.exp(growth.clip(-2, 2, out=growth), out=growth)
    own /= growth
    own_slope *= growth
    del growth
    if not abs(population_slope).max() < WILDEST_SLOPE:
        raise EngineError("The chains ran off to where the density is not smooth. Check the data for wild values.")
    scale, dependence = _balance(population * speed_up, population_slope / speed_up)
    scale /= speed_up
    effect_scale = ((own.var(axis=2) + 1 / len(positions)) / (own_slope.var(axis=2) + 1 / len(positions))) ** 0.25

    last = np.arange(1, len(draws) + 1) * draws.shape[1] - 1
    start = whitening.join(np.linalg.solve(scale, population[last].T).T, own[:, :, last] / effect_scale[:, :, None])
    # The two maps in turn, to first order in u.
    old = whitening.effect_scale * np.exp(whitening.sd_slopes @ centre[0])
    refined = Whitening(
        whitening.location + whitening.scale @ centre[0],
        whitening.scale @ scale,
        whitening.shift + whitening.mean_slopes @ centre[0] + old * middle[:, :, 0],
        old * effect_scale,
        _thinned((whitening.mean_slopes + old[:, :, None] * (mean_slopes + middle * whitening.sd_slopes)) @ scale),
        _thinned((whitening.sd_slopes + sd_slopes) @ scale),
        whitening.cells,
    )
    return Refined(refined, start, dependence, float(abs(np.linalg.solve(scale, centre[0])).max()))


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

    Subjects are independent given u, so one difference moves the same coordinate of them all. Paths have many
    coordinates, whose own curvature is nearly constant, so those are moved at a few draws only.
    """
    subjects, width, size = whitening.mean_slopes.shape
    each = np.eye(size + width, 1 + size + width, 1)
    moves = whitening.join(each[:size].T, np.broadcast_to(each[size:], (subjects, width, 1 + size + width)))
    own = own - own.mean(axis=2, keepdims=True)
    curvature, trend = np.zeros((2, subjects, width, size + width))
    stiffness = np.ones((subjects, width))
    with_paths = spread(len(positions), PATH_HESSIANS)
    for draw, (position, deviation) in enumerate(zip(positions, own.transpose(2, 0, 1), strict=True)):
        usual = size + whitening.effects
        moved = moves if draw in with_paths else moves[: 1 + usual]
        slopes = whitening.split(np.nan_to_num(target.gradients(position + DIFFERENCE * moved)[1]))[1]
        here = (slopes[:, :, :1] - slopes[:, :, 1:]) / DIFFERENCE
        curvature[:, :, usual : len(moved) - 1] += here[:, :, usual:] / len(with_paths)
        here = here[:, :, :usual] / len(positions)
        curvature[:, :, :usual] += here
        trend[:, :, :usual] += here * deviation[:, :, None]
        ordinary = slice(whitening.effects)
        stiffness[:, ordinary] += abs(np.diagonal(here[:, :, size:], axis1=1, axis2=2)) * deviation[:, ordinary] ** 2
    paths = slice(whitening.effects, None)
    stiffness[:, paths] += (
        abs(np.diagonal(curvature[:, :, size:], axis1=1, axis2=2))[:, paths] * own.var(axis=2)[:, paths]
    )
    # Heavy tails are not concave everywhere; an average of few draws can come out too flat.
    mean_slopes = -_power(curvature[:, :, size:], -1, least=0.5) @ curvature[:, :, :size]
    return mean_slopes, -(trend[:, :, :size] + trend[:, :, size:] @ mean_slopes) / stiffness[:, :, None]


def _balance(points: Array, slopes: Array) -> tuple[Array, float]:
    """A root of the geometric mean of the points' covariance and the slopes' inverse covariance, and the dependence.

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
