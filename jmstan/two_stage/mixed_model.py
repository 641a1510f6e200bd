"""Stage I: maximum likelihood for the markers' mixed model, by adaptive Gaussian quadrature."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from jmstan.arrays import Array, Parameters, cross_by, stack
from jmstan.errors import InputError
from jmstan.inference.posterior import Posterior
from jmstan.inference.table import centring_matrix
from jmstan.maths.likelihood import Likelihood
from jmstan.maths.modes import find_modes
from jmstan.maths.parameter import DF_RANGE
from jmstan.maths.signals import CurveSignal, LinearSignal

NODES_BY_EFFECTS = {1: 21, 2: 9, 3: 5, 4: 4, 5: 3, 6: 3}
MOST_CELLS = 200_000_000
STEPS = 40
SETTLED = (
    0.003  # a step's squared length, in standard errors; an RMS of half of one passes where quadrature allows no less
)
POLISHING_STEPS = 4
SINGULAR = 0.02


@dataclass(frozen=True)
class Coordinates:
    """Unconstrained coordinates: the coefficients, the families' parameters, and Sigma's Cholesky factor.

    The factor is not logged, so a normal approximation stays sensible near a singular Sigma.
    """

    posterior: Posterior
    avoids_boundary: bool = False

    @cached_property
    def coefficients(self) -> list[str]:
        return [name for trajectory in self.posterior.frozen.trajectories for name in trajectory.coefficients]

    @cached_property
    def others(self) -> dict[str, bool]:
        """Each remaining scalar, and whether it is a df."""
        return {
            row.name: row.role == "df" for row in self.posterior.table.free if row.role in ("sigma", "df", "dispersion")
        }

    @cached_property
    def places(self) -> tuple[Array, ...]:
        blocks = self.posterior.frozen.effects.blocks
        return np.nonzero(np.tril(np.equal.outer(blocks, blocks)))

    def start(self) -> tuple[Array, Array]:
        """The pilot's point, and a matrix of steps of about one standard error."""
        pilot, law = self.posterior.pilot.parameters, self.posterior.frozen.effects
        rows = [row for row in self.posterior.table.rows if row.name in self.coefficients]
        others = [
            special.logit((pilot[name][0] - DF_RANGE[0]) / np.ptp(DF_RANGE)) if is_df else np.log(pilot[name][0])
            for name, is_df in self.others.items()
        ]
        factor = np.linalg.cholesky(law.covariance(pilot)[0])
        point = np.r_[stack(pilot, self.coefficients)[:, 0], others, factor[self.places]]
        steps = np.diag(
            np.r_[[row.unit for row in rows], np.ones(len(others)), np.linalg.norm(factor, axis=1)[self.places[0]]]
        )
        steps[: len(rows)] = np.linalg.solve(centring_matrix(rows).reshape(len(rows), len(rows)), steps[: len(rows)])
        return point, steps / np.sqrt(len(self.posterior.cohort))

    def factor(self, points: Array) -> Array:
        size = len(self.posterior.frozen.effects)
        factor = np.zeros((len(points), size, size))
        factor[:, self.places[0], self.places[1]] = points[:, -len(self.places[0]) :]
        return factor

    def parameters(self, points: Array) -> dict[str, Array]:
        """From (draws, coordinates)."""
        result = dict(zip([*self.coefficients, *self.others], points.T, strict=False))
        for name, is_df in self.others.items():
            result[name] = (
                DF_RANGE[0] + np.ptp(DF_RANGE) * special.expit(result[name]) if is_df else np.exp(result[name])
            )
        factor = self.factor(points)
        return result | self.posterior.frozen.effects.describe(
            factor @ factor.mT * (1 + 1e-9 * np.eye(factor.shape[1]))
        )

    def penalty(self, point: Array) -> float:
        """Keeps a df off the ends of its range, where the likelihood is flat, and on request Sigma off singularity."""
        logits = point[len(self.coefficients) :][: len(self.others)][list(self.others.values())]
        diagonal = np.diag(self.factor(point[None])[0]) if self.avoids_boundary else np.ones(1)
        return float((special.log_expit(logits) + special.log_expit(-logits)).sum() + np.log(abs(diagonal)).sum())


@dataclass(frozen=True)
class Quadrature:
    """Gauss-Hermite nodes at each subject's mode, for parameters near `point`.

    Where an effect can offset a coefficient, the nodes move with it. The trajectories then stay as they are,
    and need no second evaluation.
    """

    coordinates: Coordinates
    point: Array
    modes: Array
    precisions: Array
    offsets: Array  # (subjects, effects, coefficients)
    is_offset: Array
    remembered: dict[object, Any] = field(default_factory=dict)

    @classmethod
    def at(cls, coordinates: Coordinates, point: Array, start: Array, offsets: tuple[Array, Array]) -> Quadrature:
        modes, precisions, _ = find_modes(
            coordinates.posterior.markers, coordinates.parameters(point[None]), start, tolerance=0.01
        )
        return cls(coordinates, point, modes, precisions, *offsets)

    @cached_property
    def _rule(self) -> tuple[Array, Array]:
        width = self.modes.shape[1]
        nodes, weights = np.polynomial.hermite_e.hermegauss(NODES_BY_EFFECTS[width])
        grid = np.array(list(itertools.product(range(len(nodes)), repeat=width))).T
        root = np.linalg.cholesky(np.linalg.inv(self.precisions))
        volume = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1, keepdims=True)
        return self.modes[:, :, None] + root @ nodes[grid], volume + (np.log(weights) + nodes**2 / 2)[grid].sum(axis=0)

    def nodes(self, point: Array) -> Array:
        """(subjects, effects, nodes, 1)."""
        moved = self.offsets @ (point - self.point)[: len(self.is_offset)]
        return (self._rule[0] - moved[:, :, None])[..., None]

    def log_terms(self, point: Array) -> Array:
        """(subjects, nodes): the logs of the terms that sum to each subject's likelihood."""
        likelihood, parameters = self.coordinates.posterior.markers, self.coordinates.parameters(point[None])
        nodes, size = self.nodes(point), len(self.is_offset)
        moving, others = (
            point[:size][~self.is_offset].tobytes(),
            point[size : size + len(self.coordinates.others)].tobytes(),
        )

        def means() -> list[Array]:
            return [marker.signal.evaluate(parameters, nodes) for marker in likelihood.markers]

        def markers() -> Array:
            own = zip(likelihood.markers, self._remembered(("means", moving), means), strict=True)
            total = sum(m.family.log_likelihood(m.data, mean, parameters, likelihood.size) for m, mean in own)
            return np.fmax(total, -1e300)[..., 0] + self._rule[1]

        with np.errstate(all="ignore"):
            return self._remembered((moving, others), markers) + likelihood.law.log_density(parameters, nodes)[..., 0]

    def _remembered(self, key: object, compute: Callable[[], Any]) -> Any:
        """Keeps the first few, which are those at `point`, and the latest."""
        if key not in self.remembered:
            value = compute()
            if len(self.remembered) > 5:
                self.remembered.popitem()
            self.remembered[key] = value
        return self.remembered[key]

    def by_subject(self, point: Array) -> Array:
        terms = self.log_terms(point)
        top = terms.max(axis=1)
        return top + np.log(np.exp(terms - top[:, None]).sum(axis=1)) + self.coordinates.penalty(point) / len(top)


@dataclass(frozen=True)
class MixedFit:
    quadrature: Quadrature  # at the estimate; its modes are the empirical Bayes estimates
    root: Array  # of the estimate's covariance
    problems: tuple[str, ...]

    @property
    def estimate(self) -> dict[str, Array]:
        return self.quadrature.coordinates.parameters(self.quadrature.point[None])

    def parameters(self, normal: Array) -> Parameters:
        """Draws from the normal approximation, given (draws, coordinates) standard normals."""
        return self.quadrature.coordinates.parameters(self.quadrature.point + normal @ self.root.T)


def fit_mixed_model(posterior: Posterior, avoids_boundary: bool = False) -> MixedFit:
    """`avoids_boundary` adds half the log determinant of Sigma to the log likelihood."""
    width = len(posterior.frozen.effects)
    if width not in NODES_BY_EFFECTS or posterior.markers.rows.sum() * NODES_BY_EFFECTS[width] ** width > MOST_CELLS:
        raise InputError(
            f"Quadrature takes at most {max(NODES_BY_EFFECTS)} effects and {MOST_CELLS:,} visits times nodes. "
            'Use method="nuts".'
        )
    coordinates, offsets = Coordinates(posterior, avoids_boundary), _offsets(posterior.markers)
    point, steps = coordinates.start()
    quadrature = Quadrature.at(coordinates, point, posterior.pilot.effects, offsets)
    least = SINGULAR * np.sqrt(np.diag(posterior.frozen.effects.covariance(posterior.pilot.parameters)[0]))
    polished: list[tuple[float, Quadrature]] = []
    for number in range(STEPS):
        base = quadrature.by_subject(quadrature.point)
        scores = np.array([quadrature.by_subject(quadrature.point + 1e-5 * step) - base for step in steps.T]) / 1e-5
        # Berndt, Hall, Hall and Hausman: the scores' outer product stands in for the Hessian, until that is slow.
        information = _positive(_information(quadrature, steps) if number % 8 == 7 else scores @ scores.T)
        score = scores.sum(axis=1)
        length = score @ np.linalg.solve(information, score)
        higher = None if polished or length < SETTLED else _climb(quadrature, steps, score, information, base.sum())
        if higher is None:
            # Near the top, the quadrature's own error outweighs what a step gains, so the score alone guides.
            polished.append((length, quadrature))
            if length < SETTLED or len(polished) == POLISHING_STEPS:
                break
        quadrature = higher or _climb(quadrature, steps, score, information, base.sum() - 1) or quadrature
        if (np.diag(coordinates.factor(quadrature.point[None])[0]) < least).any():
            break

    length, quadrature = min(polished, key=lambda pair: pair[0], default=(np.inf, quadrature))
    information, factor = _information(quadrature, steps), coordinates.factor(quadrature.point[None])[0]
    checks = [
        (length < len(point) / 4, "stage I did not reach a maximum: the visits say too little about the effects"),
        ((np.diag(factor) >= least).all(), "stage I estimates a singular covariance of the effects"),
        (np.linalg.eigvalsh(information)[0] > 0, "stage I's information matrix is not positive definite"),
    ]
    root = steps @ np.linalg.cholesky(np.linalg.inv(_positive(information)))
    return MixedFit(quadrature, root, tuple(message for passed, message in checks if not passed))


def _climb(quadrature: Quadrature, steps: Array, score: Array, information: Array, height: float) -> Quadrature | None:
    """The least damped Newton step that ends above `height`, and halves no diagonal entry of the Cholesky factor."""
    coordinates, offsets = quadrature.coordinates, (quadrature.offsets, quadrature.is_offset)
    diagonal, tries = np.diag(coordinates.factor(quadrature.point[None])[0]), 0
    for damping in (0, *8.0 ** np.arange(-1, 6)):
        point = quadrature.point + steps @ np.linalg.solve(information + damping * np.eye(len(score)), score)
        if (np.diag(coordinates.factor(point[None])[0]) > diagonal / 2).all() and (tries := tries + 1) <= 5:
            modes = quadrature.modes - quadrature.offsets @ (point - quadrature.point)[: len(quadrature.is_offset)]
            moved = Quadrature.at(coordinates, point, modes, offsets)
            if moved.by_subject(point).sum() > height + SETTLED:
                return moved
    return None


def _information(quadrature: Quadrature, steps: Array, size: float = 0.02) -> Array:
    """Minus the Hessian, in units of `steps`, by second differences."""

    def height(*columns: int, sign: int = 1) -> float:
        return quadrature.by_subject(quadrature.point + sign * size * steps[:, list(columns)].sum(axis=1)).sum()

    centre, count = height(), len(steps)
    ahead = [height(column) for column in range(count)]
    result = np.diag([2 * centre - ahead[column] - height(column, sign=-1) for column in range(count)])
    for row, column in itertools.combinations(range(count), 2):
        result[row, column] = result[column, row] = ahead[row] + ahead[column] - centre - height(row, column)
    return result / size**2


def _positive(matrix: Array) -> Array:
    values, axes = np.linalg.eigh(matrix)
    return axes * np.maximum(abs(values), 1e-5) @ axes.T


def _offsets(likelihood: Likelihood) -> tuple[Array, Array]:
    """The change in each subject's effects that equals a unit change in each coefficient, where there is one."""
    signals = [marker.signal for marker in likelihood.markers]
    parts: list[LinearSignal] = [p for s in signals for p in (s.parts if isinstance(s, CurveSignal) else [s])]
    offsets, exact = [], []
    for part in parts:
        own, cross = (
            cross_by(part.subject, part.random, other, likelihood.size) for other in (part.random, part.fixed)
        )
        solved = np.linalg.pinv(own, rtol=1e-13) @ cross
        left = part.fixed - np.einsum("mq,mqp->mp", part.random, solved[part.subject])
        exact.append(abs(left).max(axis=0) <= 1e-7 * abs(part.fixed).max(axis=0))
        offsets.append(np.zeros((likelihood.size, len(likelihood.law), len(part.coefficients))))
        offsets[-1][:, part.effects] = solved * exact[-1]
    return np.concatenate(offsets, axis=2), np.concatenate(exact)
