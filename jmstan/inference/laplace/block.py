"""A block of subjects, small enough for the processor's cache, with their effects integrated out.

Each subject's nodes follow a Gaussian. Its Gaussian terms are exact for any parameters; a stand-in, made from the
weights at an earlier point, supplies the rest. So an evaluation needs no search for a mode.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jmstan.components.effects import DF
from jmstan.components.mixing import log_spherical
from jmstan.inference.laplace import markers
from jmstan.inference.laplace.hazards import CauseTerm
from jmstan.inference.laplace.markers import SummedMarker
from jmstan.inference.laplace.rules import Rule
from jmstan.inference.laplace.scores import Cloud, Scores, weighted_sums
from jmstan.model.frozen import FrozenModel
from jmstan.model.likelihood import MarkerTerm
from jmstan.support.arrays import Array, Parameters, stack

LONGEST_STEP = 3.0  # of a subject's centre, in its SDs


@dataclass(frozen=True)
class StandIn:
    """-b'Pb / 2 + b'(score - cross alpha), for the terms that are not Gaussian. `curvature` is [P cross]."""

    curvature: Array
    score: Array
    prior_weight: Array  # of t effects
    axes: Array  # of the nodes, in the SDs of that Gaussian

    log_volume: Array  # of the axes

    def take(self, rows: slice) -> StandIn:
        return StandIn(*(values[rows] for values in vars(self).values()))


@dataclass(frozen=True)
class Integrated:
    """By subject."""

    log_likelihood: Array
    scores: Array
    mean: Array
    covariance: Array
    miss: Array  # how far the nodes' centre lay from the mean, in SDs
    stand_in: StandIn


@dataclass(frozen=True)
class Block:
    frozen: FrozenModel
    places: Mapping[str, int]  # of the parameters among the scores
    coefficients: Sequence[str]  # the markers', which come first there
    rows: slice  # its subjects
    rotation: Array
    summed: Sequence[SummedMarker]
    visited: Sequence[MarkerTerm]
    causes: Sequence[CauseTerm] = ()


class Integrand:
    """A block's joint density at its nodes, but for the cumulative hazards, whose weights a Cox model must find."""

    def __init__(self, block: Block, parameters: Parameters, stand_in: StandIn, rule: Rule) -> None:
        self.block, self.parameters, self.stand_in, self.rule = block, parameters, stand_in, rule
        (size, width), count = stand_in.score.shape, len(block.frozen.effects)
        self.summed = [marker.at(parameters) for marker in block.summed]
        self.gaussian_precision, self.gaussian_score, constant = self._gaussian_terms()
        self.scale = block.frozen.effects.covariance(parameters)[0]
        self.inverse_scale = np.linalg.inv(self.scale)
        self.alpha = stack(parameters, block.coefficients)[:, 0]

        self.inverse_root = _inverse_root(self._precision(stand_in.curvature, stand_in.prior_weight))
        score = self.gaussian_score + stand_in.score - stand_in.curvature[:, :, width:] @ self.alpha
        self.centre = _solve(self.inverse_root, score)[0]
        steps = (self.inverse_root.mT @ stand_in.axes).reshape(-1, width) @ rule.nodes
        self.effects = effects = steps.reshape(size, width, -1)
        effects += self.centre[:, :, None]

        slopes = self.gaussian_precision @ effects
        slopes -= 2 * self.gaussian_score[:, :, None]
        self.log_terms = -0.5 * np.einsum("nik,nik->nk", slopes, effects)
        self.distance = np.einsum("nik,nik->nk", self.inverse_scale @ effects[:, :count], effects[:, :count])
        self.log_terms += self._spherical(parameters)
        self.log_volume = stand_in.log_volume + np.log(np.einsum("nii->ni", self.inverse_root)).sum(axis=1)
        constant += self.log_volume - np.linalg.slogdet(self.scale)[1] / 2
        self.log_terms += constant[:, None] + rule.log_weights
        self.by_marker = [markers.log_likelihood(term, parameters, effects) for term in block.visited]
        by_cause = [cause.evaluate(parameters, effects) for cause in block.causes]
        self.hazards = [hazard for _, hazard in by_cause]
        for terms in (*self.by_marker, *(at_events for at_events, _ in by_cause)):
            self.log_terms += terms

    def joint(self, time_weights: Mapping[int, Array]) -> Array:
        """The logs of the terms that sum to each subject's likelihood. `time_weights` are those of Cox baselines."""
        terms = self.log_terms.copy()
        for place, (cause, hazard) in enumerate(zip(self.block.causes, self.hazards, strict=True)):
            # Interpolation between a Cox model's jumps can dip below zero.
            terms -= abs(weighted_sums(cause.subject, cause.exposure(time_weights.get(place)), hazard, len(terms)))
        return terms

    def weigh(self, time_weights: Mapping[int, Array]) -> tuple[Array, Cloud]:
        """Each subject's log likelihood, and the weighted nodes."""
        terms = self.joint(time_weights)
        top = terms.max(axis=1)
        terms -= top[:, None]
        total = np.einsum("nk->n", np.exp(terms, out=terms))
        terms /= total[:, None]
        return top + np.log(total), Cloud(self.effects, terms)

    def hazard_moments(self, time_weights: Mapping[int, Array]) -> dict[int, Array]:
        """The relative hazard's mean and variance at the nodes of each Cox baseline."""
        weights, result = self.weigh(time_weights)[1].weights, {}
        for place in time_weights:
            cause, hazard = self.block.causes[place], self.hazards[place]
            weighted = hazard * weights[cause.subject]
            mean = np.einsum("mk->m", weighted)
            result[place] = np.array([mean, np.einsum("mk,mk->m", weighted, hazard) - mean**2])[:, ~cause.is_event]
        return result

    def integrate(self, time_weights: Mapping[int, Array], adapts: bool) -> Integrated:
        """If it `adapts`, the result has a stand-in for this point."""
        block, parameters, stand_in = self.block, self.parameters, self.stand_in
        log_likelihood, cloud = self.weigh(time_weights)
        mean, second = cloud.moments()
        covariance, (size, width) = second - mean[:, :, None] * mean[:, None], mean.shape
        scores = Scores(size, width, block.places, len(self.alpha) if adapts else None)
        for term, here in zip(block.visited, self.by_marker, strict=True):
            markers.add_scores(term, scores, parameters, cloud, here)
        for place, (cause, hazard) in enumerate(zip(block.causes, self.hazards, strict=True)):
            cause.add_scores(scores, parameters, cloud, mean, hazard, cause.exposure(time_weights.get(place)))
        distribution = block.frozen.effects
        count, weight, weighted = len(distribution), np.ones(size), (mean, second)
        if distribution.df(parameters) is not None:
            factor = distribution.weight(parameters, self.distance)
            weight, weighted = cloud.mean(factor), cloud.moments(factor)
            names, here = [DF] * (distribution.distribution.df is None), cloud.mean(self._spherical(parameters))
            scores.add_differences(names, parameters, lambda moved: cloud.mean(self._spherical(moved)), here)

        # The slope by the effects has a true mean of zero. Its computed mean shows the error in the effects' mean,
        # which would otherwise be much magnified in the coefficients' scores.
        slope = scores.by_effect + self.gaussian_score - np.einsum("nij,nj->ni", self.gaussian_precision, mean)
        slope[:, :count] -= weighted[0][:, :count] @ self.inverse_scale
        precision = self._precision(scores.curvature, weight) if adapts else None
        inverse_root = self.inverse_root if precision is None else _inverse_root(precision)
        error, length = _solve(inverse_root, slope)
        error /= np.maximum(length / LONGEST_STEP, 1)[:, None]
        mean = mean + error
        curvature = scores.curvature if adapts else stand_in.curvature
        if block.visited:
            scores.by_parameter[:, : len(self.alpha)] -= np.einsum("nip,ni->np", curvature[:, :, width:], error)
        for marker in self.summed:
            marker.add_scores(scores, parameters, mean, covariance)
        moved = error[:, :count, None] * weighted[0][:, None, :count]
        self._add_scale_scores(scores, weighted[1][:, :count, :count] + moved + moved.mT)
        self._add_drift_scores(scores, mean, covariance)

        if precision is None:
            return Integrated(log_likelihood, scores.by_parameter, mean, covariance, length, stand_in)
        miss = np.sqrt(abs(np.einsum("ni,nij,nj->n", mean - self.centre, precision, mean - self.centre)))
        score = np.einsum("nij,nj->ni", precision, mean) + curvature[:, :, width:] @ self.alpha - self.gaussian_score
        stand_in = StandIn(curvature, score, weight, *self._axes(precision @ inverse_root.mT, covariance, miss))
        return Integrated(log_likelihood, scores.by_parameter, mean, covariance, miss, stand_in)

    def _axes(self, root: Array, covariance: Array, miss: Array) -> tuple[Array, Array]:
        """The precision's `root` understates the spread under heavy tails or skew, so nodes also follow their own."""
        trust = (self.rule.trust * (miss < 1))[:, None, None]
        spread = np.linalg.cholesky(trust * (root.mT @ covariance @ root) + (1 - trust) * np.eye(root.shape[1]))
        return spread @ self.block.rotation, np.log(np.einsum("nii->ni", spread)).sum(axis=1)

    def _gaussian_terms(self) -> tuple[Array, Array, Array]:
        """P, h and c of -b'Pb / 2 + h'b + c, for the summed markers and the drifts' paths."""
        size, width = self.stand_in.score.shape
        precision, score, constant = np.zeros((size, width, width)), np.zeros((size, width)), np.zeros(size)
        for marker in self.summed:
            own = marker.quadratic(self.parameters)
            precision[:, marker.effects[:, None], marker.effects] = own[0]
            score[:, marker.effects] = own[1]
            constant += own[2]
        for drift in self.block.frozen.drifts:
            precision[:, drift.effects, drift.effects] += drift.precision(self.parameters)
            constant -= np.log(drift.steps(self.parameters)[1] * np.sqrt(2 * np.pi)).sum()
        return precision, score, constant

    def _precision(self, curvature: Array, prior_weight: Array) -> Array:
        count = len(self.scale)
        precision = self.gaussian_precision + curvature[:, :, : curvature.shape[1]]
        precision[:, :count, :count] += prior_weight[:, None, None] * self.inverse_scale
        return precision

    def _spherical(self, parameters: Parameters) -> Array:
        return log_spherical(self.distance, len(self.scale), self.block.frozen.effects.df(parameters))

    def _add_scale_scores(self, scores: Scores, second: Array) -> None:
        distribution, sd = self.block.frozen.effects, np.sqrt(np.diag(self.scale))
        excess = self.inverse_scale @ second - np.eye(len(sd))
        scores.add(distribution.sd_names, np.einsum("nii->ni", excess) / sd)
        row, column = np.array(list(distribution.pairs.values()), int).reshape(-1, 2).T
        scores.add(distribution.pairs, (excess @ self.inverse_scale)[:, row, column] * sd[row] * sd[column])

    def _add_drift_scores(self, scores: Scores, mean: Array, covariance: Array) -> None:
        for drift in self.block.frozen.drifts:
            path = mean[:, drift.effects]
            second = covariance[:, drift.effects, drift.effects] + path[:, :, None] * path[:, None]

            def expected(moved: Parameters) -> Array:
                squares = np.tensordot(second, drift.precision(moved)[0], 2)  # noqa: B023
                return -0.5 * squares - np.log(drift.steps(moved)[1]).sum()  # noqa: B023

            names = [drift.name, *[drift.range_name] * (drift.fixed_range is None)]
            scores.add_differences(names, self.parameters, expected, expected(self.parameters))


def _inverse_root(precision: Array) -> Array:
    """The inverse of each Cholesky factor. Row by row for all subjects is faster than LAPACK for each subject."""
    factor, result = np.linalg.cholesky(precision), np.zeros(precision.shape)
    for row in range(precision.shape[1]):
        pivot = 1 / factor[:, row, row]
        result[:, row, row] = pivot
        earlier = factor[:, row, None, :row] @ result[:, :row, :row]
        result[:, row, :row] = earlier[:, 0] * -pivot[:, None]
    return result


def _solve(inverse_root: Array, score: Array) -> tuple[Array, Array]:
    """Each Newton step, and its length in SDs."""
    whitened = np.einsum("nij,nj->ni", inverse_root, score)
    return np.einsum("nij,ni->nj", inverse_root, whitened), np.sqrt(np.einsum("ni,ni->n", whitened, whitened))
