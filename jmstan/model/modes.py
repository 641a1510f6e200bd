"""Each subject's most probable effects, for one value of the population parameters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jmstan.model.likelihood import Likelihood
from jmstan.support.arrays import Array, Parameters, cross_by, sum_by

HALVINGS = 20


def log_joint_at(likelihood: Likelihood, parameters: Parameters, effects: Array) -> Array:
    return likelihood.log_joint(parameters, effects[..., None, None])[:, 0, 0]


def scoring_system(
    likelihood: Likelihood, parameters: Parameters, effects: Array, trust: Sequence[Array] | None = None
) -> tuple[Array, Array]:
    """The gradient by each subject's effects, and a positive definite approximation for minus the Hessian.

    With `trust`, a weight for each visit, heavy tails count as Gaussian and the hazards are left out.
    """
    size, column = likelihood.size, effects[..., None, None]
    inverse = np.linalg.inv(likelihood.distribution.covariance(parameters)[0])
    pull = effects @ inverse
    weight = likelihood.distribution.weight(parameters, (pull * effects).sum(axis=1))[:, None]
    gradient, precision = -weight * pull, weight[:, :, None] * inverse

    def add(subject: Array, slopes: Array, score: Array, curvature: Array, at: slice) -> None:
        gradient[:, at] += sum_by(subject, slopes * score[:, None], size)
        precision[:, at, at] += cross_by(subject, slopes * curvature[:, None], slopes, size)

    for number, marker in enumerate(likelihood.markers):
        mean, _, slopes = marker.signal.linearise(parameters, effects)
        residual, weight = marker.family.working(marker.data, mean, parameters)
        if trust is not None:
            heavy = marker.family.heavy_tailed
            weight = trust[number] * (marker.family.get("sigma", parameters) ** -2.0 if heavy else weight)
        add(marker.data.subject, slopes, weight * residual, weight, marker.signal.effects)
    for exposure in likelihood.exposures if trust is None else ():
        expected = exposure.increments(parameters, column)[:, 0, 0]
        slopes = exposure.predictor.effect_slopes(parameters, effects)
        add(exposure.points.subject, slopes, -expected, abs(expected), slice(None))
    for events in likelihood.events if trust is None else ():
        gradient += sum_by(events.points.subject, events.predictor.effect_slopes(parameters, effects), size)
    # A wild history can overflow or make the system singular; such a subject falls back on the prior's.
    broken = ~np.isfinite(precision).all(axis=(1, 2)) | ~np.isfinite(gradient).all(axis=1)
    gradient[broken], precision[broken] = -pull[broken], inverse
    return gradient, precision * (1 + 1e-10 * np.eye(len(inverse)))


def solve(matrices: Array, vectors: Array) -> Array:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def find_modes(
    likelihood: Likelihood, parameters: Parameters, start: Array, steps: int = 50, tolerance: float = 0.03
) -> tuple[Array, Array, Array]:
    """Climb from `start` until a step is under `tolerance` SDs. Gives the modes, precisions and log densities.

    Each subject stops by itself, so its result does not depend on the others.
    """
    with np.errstate(all="ignore"):
        modes, heights = start.copy(), log_joint_at(likelihood, parameters, start)
        precisions = np.empty((*start.shape, start.shape[1]))
        active, part = np.arange(likelihood.size), likelihood
        for _ in range(steps):
            gradient, precisions[active] = scoring_system(part, parameters, modes[active])
            step = solve(precisions[active], gradient)
            moving = np.flatnonzero((step * gradient).sum(axis=1) > tolerance**2)
            if not len(moving):
                break
            if len(moving) < len(active):
                active, part, step = active[moving], part.subset(moving), step[moving]
            trying, trial = active, part
            for _ in range(HALVINGS):
                reached = log_joint_at(trial, parameters, modes[trying] + step)
                better = reached >= heights[trying]
                modes[trying[better]] += step[better]
                heights[trying[better]] = reached[better]
                if better.all():
                    break
                trying, trial, step = trying[~better], trial.subset(np.flatnonzero(~better)), step[~better] / 2
            else:
                stuck = np.isin(active, trying)
                active, part = active[~stuck], part.subset(np.flatnonzero(~stuck))
    return modes, precisions, heights
