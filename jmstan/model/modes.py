"""Each subject's most probable effects, for one value of the population parameters."""

from collections.abc import Sequence

import numpy as np

from jmstan.model.likelihood import Likelihood
from jmstan.support.arrays import Array, Parameters, cross_by, sum_by
from jmstan.support.newton import maximise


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
    prior_score = effects @ inverse
    weight = likelihood.distribution.weight(parameters, (prior_score * effects).sum(axis=1))[:, None]
    gradient, precision = -weight * prior_score, weight[:, :, None] * inverse

    def add(subject: Array, slopes: Array, score: Array, curvature: Array, at: slice) -> None:
        gradient[:, at] += sum_by(subject, slopes * score[:, None], size)
        precision[:, at, at] += cross_by(subject, slopes * curvature[:, None], slopes, size)

    for number, marker in enumerate(likelihood.markers):
        mean, _, slopes = marker.signal.linearise(parameters, effects)
        given = marker.given(parameters, effects)
        residual, weight = marker.family.working(marker.data, mean, given)
        if marker.log_sigma and trust is None:
            add(
                marker.data.subject,
                marker.log_sigma.random,
                *marker.sigma_scores(mean, given),
                marker.log_sigma.effects,
            )
        if trust is not None:
            heavy = marker.family.heavy_tailed
            weight = trust[number] * (marker.family.get("sigma", given) ** -2.0 if heavy else weight)
        add(marker.data.subject, slopes, weight * residual, weight, marker.signal.effects)
    for exposure in likelihood.exposures if trust is None else ():
        expected = exposure.increments(parameters, column)[:, 0, 0]
        slopes = exposure.predictor.effect_slopes(parameters, effects)
        add(exposure.points.subject, slopes, -expected, abs(expected), slice(None))
    for events in likelihood.events if trust is None else ():
        slopes = events.predictor.effect_slopes(parameters, effects)
        gradient += sum_by(events.points.subject, slopes * events.event_weights(parameters, effects)[:, None], size)
    # A wild history can overflow or make the system singular; such a subject falls back on the prior's.
    broken = ~np.isfinite(precision).all(axis=(1, 2)) | ~np.isfinite(gradient).all(axis=1)
    gradient[broken], precision[broken] = -prior_score[broken], inverse
    return gradient, precision * (1 + 1e-10 * np.eye(len(inverse)))


def solve(matrices: Array, vectors: Array) -> Array:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def find_modes(
    likelihood: Likelihood, parameters: Parameters, start: Array, steps: int = 50, tolerance: float = 0.03
) -> tuple[Array, Array, Array]:
    """Climb from `start` until a step is under `tolerance` SDs. Gives the modes, precisions and log densities."""
    precisions, parts = np.empty((*start.shape, start.shape[1])), {np.arange(len(start)).tobytes(): likelihood}

    def part(chosen: Array) -> Likelihood:
        if (key := chosen.tobytes()) not in parts:
            if len(parts) > 1:
                parts.popitem()
            parts[key] = likelihood.subset(chosen)
        return parts[key]

    def direction(effects: Array, chosen: Array) -> tuple[Array, Array]:
        gradient, precisions[chosen] = scoring_system(part(chosen), parameters, effects)
        step = solve(precisions[chosen], gradient)
        return step, ~((step * gradient).sum(axis=1) > tolerance**2)

    with np.errstate(all="ignore"):
        modes, heights, _ = maximise(start, direction, lambda x, rows: log_joint_at(part(rows), parameters, x), steps)
    return modes, precisions, heights
