"""Stage II with each subject's effects conditioned on the outcome as well as on the markers.

It maximises p(outcome | markers): stage I's nodes, weighted by the outcome's likelihood, with the Cox baseline
profiled out by EM. Drawing the effects from the markers alone would add noise, and pull the coefficients to zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from jmstan.inference.two_stage.mixed_model import MixedFit
from jmstan.inference.two_stage.regressions import Regression
from jmstan.support.arrays import Array, sum_by
from jmstan.support.newton import maximise, positive_eigen

NEWTON_STEPS = 14
EM_STEPS = 200
DIFFERENCE = 0.02  # in standard errors
FLAT = 1e-4  # a curvature, in the plug-in's standard errors


@dataclass(frozen=True)
class Conditioned:
    estimate: Array  # every regression's coefficients, one after another
    root: Array  # of their covariance, were stage I's parameters known
    response: Array  # their change with each of stage I's standardised coordinates
    weights: Array  # (subjects, nodes), given markers and outcome
    problems: tuple[str, ...]


def condition(stage_one: MixedFit, regressions: Sequence[Regression], start: Array, errors: Array) -> Conditioned:
    """`start` and its standard `errors` are the plug-in's."""
    quadrature = stage_one.quadrature

    def problem(point: Array) -> tuple[Array, list[Array]]:
        parameters, nodes = quadrature.coordinates.parameters(point[None]), quadrature.nodes(point)
        return quadrature.log_terms(point), [regression.features(parameters, nodes) for regression in regressions]

    centre = problem(quadrature.point)
    weights, root = softmax(centre[0], axis=1), np.diag(errors)

    def direction(points: Array, _: Array) -> tuple[Array, Array]:
        nonlocal weights, root
        score, weights = _profile_score(regressions, *centre, points[0], weights)
        moved = [_profile_score(regressions, *centre, x, weights)[0] for x in points + DIFFERENCE * np.diag(errors)]
        information = np.nan_to_num((score - np.reshape(moved, (len(score), -1))) * errors / DIFFERENCE)
        curvature, axes = positive_eigen(information, FLAT)
        root = errors[:, None] * axes / np.sqrt(curvature)
        length = np.linalg.norm(standardised := root.T @ np.nan_to_num(score))
        is_maximum = length < 0.01 and (np.linalg.eigvalsh(information + information.T) > 2 * FLAT).all()
        return (root @ standardised)[None] / max(1, length / 2), np.array([is_maximum])

    with np.errstate(all="ignore"):
        (estimate,), _, (settled,) = maximise(start[None], direction, None, NEWTON_STEPS)
        score, weights = _profile_score(regressions, *centre, estimate, weights)
        shifted = [problem(quadrature.point + DIFFERENCE * step) for step in stage_one.root.T]
        changes = np.array([_profile_score(regressions, *each, estimate, weights)[0] - score for each in shifted])
    problems = () if settled else ("stage II found no maximum: the outcome says too little about an effect",)
    return Conditioned(estimate, root, np.nan_to_num(root @ root.T @ changes.T / DIFFERENCE), weights, problems)


def _profile_score(
    regressions: Sequence[Regression], log_terms: Array, features: Sequence[Array], estimate: Array, weights: Array
) -> tuple[Array, Array]:
    own = np.split(estimate, np.cumsum([len(x) for x in features])[:-1])
    linear = [np.tensordot(coefficients, x, 1) for coefficients, x in zip(own, features, strict=True)]
    subject, size = regressions[0].subject, len(weights)
    for _ in range(EM_STEPS):
        terms = [regression.terms(x, weights[subject]) for regression, x in zip(regressions, linear, strict=True)]
        total = sum((term for term, _ in terms[1:]), terms[0][0])
        weights, previous = (
            softmax(log_terms + (total if len(subject) == size else sum_by(subject, total, size)), axis=1),
            weights,
        )
        if not abs(weights - previous).max() > 1e-6:
            break
    scores = [np.tensordot(x, weights[subject] * residual, 2) for x, (_, residual) in zip(features, terms, strict=True)]
    return np.concatenate(scores), weights
