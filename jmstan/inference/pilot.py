"""A rough fit of the markers alone, by variational EM. It sets the chains' start and the default priors' scales."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jmstan.components.parameter import Parameter
from jmstan.model.approximation import Approximation, Averaged, AveragedSigma
from jmstan.model.likelihood import Likelihood
from jmstan.model.modes import find_modes, solve
from jmstan.model.signals import CurveSignal
from jmstan.model.table import centring_matrix
from jmstan.support.arrays import Array, stack

STEPS = 30
TOLERANCE = 0.01
# A curve's fit creeps, and warm-up cannot make up for a stand-in that is too wide across a subject's ridge.
CURVE_STEPS, CURVE_TOLERANCE = 120, 0.004
LONGEST_STEP = 1.5  # in posterior SDs, where a linearisation may not hold


@dataclass(frozen=True)
class Pilot:
    parameters: dict[str, Array]
    effects: Array
    covariance: Array  # of each subject's effects
    approximations: tuple[Approximation, ...]  # of each marker, and then of each log sigma that has a formula
    prior_weight: Array


def run_pilot(likelihood: Likelihood, rows: Sequence[Parameter]) -> Pilot:
    distribution, markers = (
        likelihood.distribution,
        [Averaged.of(marker, likelihood.size) for marker in likelihood.markers],
    )
    markers += [AveragedSigma(marker, 1) for marker in likelihood.markers if marker.log_sigma]
    start, by_name = {row.name: np.array([row.start]) for row in rows}, {row.name: row for row in rows}
    coefficients = [name for marker in markers for name in marker.signal.coefficients]
    # The default priors keep a weakly identified curve or a separated binary marker in range.
    root = centring_matrix([by_name[name] for name in coefficients]).reshape(len(coefficients), len(coefficients))
    root = root / np.array([2.5 * by_name[name].unit for name in coefficients])[:, None]
    origin, is_linear = stack(start, coefficients)[:, 0], all(marker.is_linear for marker in markers)

    def at(parameters: dict[str, Array], effects: Array, covariance: Array, weight: Array) -> Pilot:
        approximations = tuple(marker.approximation(parameters, effects, covariance) for marker in markers)
        return Pilot(parameters, effects, covariance, approximations, weight)

    def improved(pilot: Pilot) -> tuple[Pilot, float]:
        """One step, and the largest change that it makes."""
        alpha, scale = stack(pilot.parameters, coefficients)[:, 0], distribution.covariance(pilot.parameters)[0]
        prior = pilot.prior_weight[:, None, None] * np.linalg.inv(scale)
        shift, response, best, precision = _joint_step(pilot.approximations, prior, root, origin - alpha)
        step = best - pilot.effects
        if not is_linear:
            shift /= max(1, 10 * abs(root @ shift).max(initial=0))
            step /= np.maximum(np.sqrt(np.einsum("ni,nij,nj->n", step, precision, step)) / LONGEST_STEP, 1)[:, None]
            # Half steps, or a curve's curvature and the covariance would swing against each other.
            precision = (precision + np.linalg.inv(pilot.covariance)) / 2
        parameters = pilot.parameters | dict(zip(coefficients, (alpha + shift)[:, None], strict=True))
        effects, covariance = pilot.effects + step - response @ shift, np.linalg.inv(precision)

        moments = covariance + effects[:, :, None] * effects[:, None, :]
        weight = distribution.weight(parameters, np.einsum("ij,nij->n", np.linalg.inv(scale), moments))
        # One imaginary subject with the old SDs and no correlation keeps the matrix regular.
        pooled = (np.einsum("n,nij->ij", weight, moments) + np.diag(np.diag(scale))) / (weight.sum() + 1)
        updated = distribution.describe((pooled * np.equal.outer(distribution.blocks, distribution.blocks))[None])
        for marker in markers:
            updated |= marker.improve(parameters, effects, covariance)
        scales = [name for name in updated if name not in distribution.pairs]
        change = np.r_[np.log(stack(updated, scales) / stack(parameters, scales))[:, 0], root @ shift]
        return at(parameters | updated, effects, covariance, weight), abs(change).max()

    has_curves = any(isinstance(marker.signal, CurveSignal) for marker in likelihood.markers)
    steps, tolerance = (CURVE_STEPS, CURVE_TOLERANCE) if has_curves else (STEPS, TOLERANCE)
    with np.errstate(all="ignore"):
        none = np.zeros((likelihood.size, len(distribution)))
        effects, precision, _ = find_modes(likelihood, start, none, 1 if is_linear else 10, 0.1)
        pilot = at(start, effects, np.linalg.inv(precision), np.ones(likelihood.size))
        for _ in range(steps):
            # A step can land where a curve overflows. The fit before it serves, as warm-up does the rest.
            try:
                following, change = improved(pilot)
            except np.linalg.LinAlgError:
                break
            if not np.isfinite(change):
                break
            pilot = following
            if change < tolerance:
                break
    return pilot


def _joint_step(
    approximations: Sequence[Approximation], prior: Array, root: Array, to_origin: Array
) -> tuple[Array, Array, Array, Array]:
    """The approximations' best change of the coefficients, and how each subject's effects offset it.

    Also the effects' means and precisions before that change.
    """
    precision, own_score = prior.copy(), np.zeros(prior.shape[:2])
    cross, information = np.zeros((*own_score.shape, len(root))), root.T @ root
    score, at, columns = information @ to_origin, slice(0, 0), slice(0, 0)
    for approximation in approximations:
        at = slice(at.stop, at.stop + approximation.Ze.shape[1])
        columns = slice(columns.stop, columns.stop + len(approximation.alpha))
        precision[:, at, at] += approximation.ZZ
        own_score[:, at], cross[:, at, columns] = approximation.Ze, approximation.ZX
        information[columns, columns] += approximation.XX
        score[columns] += approximation.Xe
    response = np.linalg.solve(precision, cross)
    information -= np.tensordot(cross, response, ((0, 1), (0, 1)))
    return (
        solve(information, score - np.tensordot(own_score, response, 2)),
        response,
        solve(precision, own_score),
        precision,
    )
