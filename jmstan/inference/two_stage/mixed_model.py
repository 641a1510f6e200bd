"""Stage I: maximum likelihood for the markers' mixed model."""

import itertools
from dataclasses import dataclass

import numpy as np

from jmstan.inference.posterior import Posterior
from jmstan.inference.two_stage.coordinates import Coordinates
from jmstan.inference.two_stage.quadrature import NODES_BY_EFFECTS, Quadrature, find_offsets
from jmstan.support.arrays import Array, Parameters
from jmstan.support.errors import InputError
from jmstan.support.newton import positive_eigen

MOST_CELLS = 200_000_000
STEPS = 40
# A step's squared length, in standard errors. An RMS of half of one passes where quadrature allows no less.
SETTLED = 0.003
POLISHING_STEPS = 4
SINGULAR = 0.02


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
    coordinates, offsets = Coordinates(posterior, avoids_boundary), find_offsets(posterior.markers)
    point, steps = coordinates.start()
    quadrature = Quadrature.at(coordinates, point, posterior.pilot.effects, offsets)
    least = SINGULAR * np.sqrt(np.diag(posterior.frozen.effects.covariance(posterior.pilot.parameters)[0]))
    close = len(point) / 4
    polished: list[tuple[float, Quadrature, Array]] = []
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
            polished.append((length, quadrature, score))
            is_gaining = len(polished) > 1 and close <= length < polished[-2][0]
            if length < SETTLED or (len(polished) >= POLISHING_STEPS and not is_gaining):
                break
        quadrature = higher or _climb(quadrature, steps, score, information, base.sum() - 1) or quadrature
        if (np.diag(coordinates.factor(quadrature.point[None])[0]) < least).any():
            break

    length, quadrature, score = min(polished, key=lambda step: step[0], default=(np.inf, quadrature, score))
    information = _information(quadrature, steps)
    if length < SETTLED:
        # Outliers inflate the scores' outer product, which then stops short. The Hessian takes the last step.
        height = quadrature.by_subject(quadrature.point).sum()
        quadrature = _climb(quadrature, steps, score, _positive(information), height) or quadrature
    factor = coordinates.factor(quadrature.point[None])[0]
    checks = [
        (length < close, "stage I did not reach a maximum: the visits say too little about the effects"),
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
    values, axes = positive_eigen(matrix, 1e-5)
    return axes * values @ axes.T
