"""A rough fit of the markers alone, by EM on their Gaussian stand-ins. It affects speed, never the posterior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jmstan.arrays import Array, Parameters, stack
from jmstan.families.continuous import Normal
from jmstan.inference.table import centring_matrix
from jmstan.maths.likelihood import Likelihood, MarkerTerm
from jmstan.maths.modes import find_modes, log_joint_at, solve
from jmstan.maths.parameter import Parameter
from jmstan.maths.signals import LinearSignal
from jmstan.maths.stand_in import StandIn, mean_variance

STEPS = 30
TOLERANCE = 0.01


@dataclass(frozen=True)
class Pilot:
    parameters: dict[str, Array]
    effects: Array
    stand_ins: tuple[StandIn, ...]
    prior_weight: Array


def run_pilot(likelihood: Likelihood, rows: Sequence[Parameter], steps: int = STEPS) -> Pilot:
    law, markers = likelihood.law, likelihood.markers
    parameters = {row.name: np.array([row.start]) for row in rows}
    coefficients = [name for marker in markers for name in marker.signal.coefficients]
    by_name = {row.name: row for row in rows}
    # The default priors' pull keeps a weakly identified curve or a separated binary marker in range.
    root = centring_matrix([by_name[name] for name in coefficients]).reshape(len(coefficients), len(coefficients))
    root = root / np.array([2.5 * by_name[name].unit for name in coefficients])[:, None]
    origin = stack(parameters, coefficients)[:, 0]
    is_linear = all(isinstance(m.signal, LinearSignal) and isinstance(m.family, Normal) for m in markers)
    effects, weight, covariance = np.zeros((likelihood.size, len(law))), np.ones(likelihood.size), None

    with np.errstate(all="ignore"):
        for _ in range(steps):
            if not is_linear:
                effects = find_modes(likelihood, parameters, effects, steps=3, tolerance=0.1)[0]
            alpha, scale = stack(parameters, coefficients)[:, 0], law.covariance(parameters)[0]
            stand_ins = [StandIn.of(marker, parameters, effects, covariance) for marker in markers]
            prior = weight[:, None, None] * np.linalg.inv(scale)
            shift, best, covariance = _joint_step(markers, stand_ins, prior, root, origin - alpha)
            fraction = 1.0 if is_linear else _damping(likelihood, parameters, coefficients, shift, effects, best)
            parameters |= dict(zip(coefficients, (alpha + fraction * shift)[:, None], strict=True))
            effects = effects + fraction * (best - effects)

            moments = covariance + effects[:, :, None] * effects[:, None, :]
            weight = law.weight(parameters, np.einsum("ij,nij->n", np.linalg.inv(scale), moments))
            # One imaginary subject with the old SDs and no correlation keeps the matrix regular.
            pooled = (np.einsum("n,nij->ij", weight, moments) + np.diag(np.diag(scale))) / (weight.sum() + 1)
            updated = law.describe((pooled * np.equal.outer(law.blocks, law.blocks))[None])
            for marker in markers:
                mean, _, random = marker.signal.linearise(parameters, effects)
                updated |= marker.family.improve(
                    marker.data, mean, parameters, mean_variance(marker, random, covariance)
                )
            scales = [name for name in updated if name not in law.pairs]
            change = np.r_[np.log(stack(updated, scales) / stack(parameters, scales))[:, 0], root @ shift]
            parameters |= updated
            if abs(change).max() < TOLERANCE:
                break
        if not is_linear:
            effects = find_modes(likelihood, parameters, effects, steps=5, tolerance=0.1)[0]
        return Pilot(
            parameters,
            effects,
            tuple(StandIn.of(m, parameters, effects, covariance) for m in markers),
            weight,
        )


def _joint_step(
    markers: Sequence[MarkerTerm], stand_ins: Sequence[StandIn], prior: Array, root: Array, to_origin: Array
) -> tuple[Array, Array, Array]:
    """The stand-ins' best change of the coefficients, and with it each subject's effects and their covariance."""
    precision, pull = prior.copy(), np.zeros(prior.shape[:2])
    cross, information = np.zeros((*pull.shape, len(root))), root.T @ root
    score, columns = information @ to_origin, slice(0, 0)
    for marker, stand_in in zip(markers, stand_ins, strict=True):
        at, columns = marker.signal.effects, slice(columns.stop, columns.stop + len(stand_in.alpha))
        precision[:, at, at] += stand_in.ZZ
        pull[:, at], cross[:, at, columns] = stand_in.Ze, stand_in.ZX
        information[columns, columns] += stand_in.XX
        score[columns] += stand_in.Xe
    covariance = np.linalg.inv(precision)
    response = covariance @ cross
    information -= np.einsum("nqi,nqj->ij", cross, response, optimize=True)
    shift = solve(information, score - np.einsum("nqi,nq->i", response, pull))
    return shift, np.einsum("nij,nj->ni", covariance, pull) - response @ shift, covariance


def _damping(
    likelihood: Likelihood,
    parameters: Parameters,
    coefficients: Sequence[str],
    shift: Array,
    effects: Array,
    best: Array,
) -> float:
    """The largest fraction of the step, in halves, that does not lose ground."""
    before = log_joint_at(likelihood, parameters, effects).sum()
    for fraction in 0.5 ** np.arange(8):
        moved = {name: parameters[name] + fraction * step for name, step in zip(coefficients, shift, strict=True)}
        if log_joint_at(likelihood, {**parameters, **moved}, effects + fraction * (best - effects)).sum() >= before - 1:
            return float(fraction)
    return 0.0
