"""Gaussian stand-ins for the terms of one subject's log density that are not quadratic, at one value of the parameters.

Hazards are expanded at the mode. Other markers get one site for each visit by expectation propagation, which covers
both readings of a stray value under t errors (an outlier, or a turn of the path) where an expansion would see only one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from jmstan.components.effects import EffectsDistribution
from jmstan.predict.paths.gaussian import Quadratic
from jmstan.predict.paths.terms import Terms, Visits
from jmstan.support.arrays import Array, Parameters
from jmstan.support.newton import maximise

ROUNDS = 8
DAMPING = 0.6  # all sites move at once, so each goes only part of its way
MOST_EXPECTED = 1e6  # events at a node. Only the match is capped, to keep its matrices regular
GRID = np.linspace(-5, 5, 21)  # in SDs
NEWTON_STEPS, TOLERANCE = 50, 0.05  # the second is in SDs


@dataclass(frozen=True)
class Sites:
    """linear * m - precision * m^2 / 2 at each visit stands for its log density, where m is the trajectory."""

    visits: Visits
    linear: Array
    precision: Array

    @classmethod
    def at_values(cls, visits: Visits, guide: Parameters) -> Sites:
        family, data = visits.term.family, visits.term.data
        linked = family.linked(data)
        precision = family.working(data, linked, guide)[1]
        return cls(visits, precision * linked, precision)

    def add_to(self, quadratic: Quadratic, parameters: Parameters) -> None:
        design, places = self.visits.design, self.visits.places
        quadratic.precision[:, places[:, None], places] += (design.T * self.precision) @ design
        quadratic.linear[:, places] += (self.linear - self.precision * self.visits.population(parameters).T) @ design

    def improved(self, mean: Array, covariance: Array, guide: Parameters) -> Sites:
        """Given the unknowns' mean and covariance under the present sites."""
        visits, family, data = self.visits, self.visits.term.family, self.visits.term.data
        centre = visits.population(guide)[:, 0] + visits.design @ mean[visits.places]
        spread = visits.design @ covariance[np.ix_(visits.places, visits.places)]
        variance = np.maximum((spread * visits.design).sum(axis=1), 1e-12)
        if family.shares_weight:
            residual, precision = family.working(data, centre, guide, variance)
            return replace(self, linear=precision * (centre + residual), precision=precision)
        # The cavity is what everything else says of the trajectory at a visit.
        cavity_precision = np.maximum(1 / variance - self.precision, 1e-6 / variance)
        cavity_mean = centre + (self.precision * centre - self.linear) / cavity_precision
        own = Sites.at_values(visits, guide)
        scales = (centre, 1 / variance), (cavity_mean, cavity_precision), (family.linked(data), own.precision)
        points = np.sort(np.hstack([at[:, None] + GRID / np.sqrt(precision[:, None]) for at, precision in scales]))
        with np.errstate(over="ignore", divide="ignore"):
            height = family.log_density(data, points[..., None], guide)[..., 0] + np.log(np.gradient(points, axis=1))
        mass = special.softmax(height - cavity_precision[:, None] * (points - cavity_mean[:, None]) ** 2 / 2, axis=1)
        first = (mass * points).sum(axis=1)
        second = np.maximum((mass * (points - first[:, None]) ** 2).sum(axis=1), variance / 100)
        precision = np.maximum(1 / second - cavity_precision, 0)
        linear = first * precision + (first - cavity_mean) * cavity_precision
        return Sites(
            visits,
            self.linear + DAMPING * (linear - self.linear),
            self.precision + DAMPING * (precision - self.precision),
        )


@dataclass(frozen=True)
class Hazards:
    """The outcome's log likelihood but for a constant, at one value of the parameters."""

    terms: Terms
    guide: Parameters
    expected: tuple[Array, ...]  # of the population, at each exposure's nodes

    @classmethod
    def of(cls, terms: Terms, guide: Parameters) -> Hazards:
        expected = (np.minimum(abs(part.expected(guide)[:, 0]), MOST_EXPECTED) for part in terms.exposures)
        return cls(terms, guide, tuple(expected))

    def climb(self, linear: Array, precision: Array, point: Array) -> tuple[Array, Array, Array]:
        """The mode of this plus a quadratic, and the linear term and precision of its expansion there."""

        def height(at: Array, _: Array) -> Array:
            return ((linear - at @ precision / 2) * at).sum(axis=1) + self._height(at[0])

        def direction(at: Array, _: Array) -> tuple[Array, Array]:
            score, curvature = self._derivatives(at[0])
            gradient = linear + score - precision @ at[0]
            step = np.linalg.solve(precision + curvature, gradient)
            return step[None], np.array([step @ gradient < TOLERANCE**2])

        with np.errstate(over="ignore", invalid="ignore"):
            mode = maximise(point[None], direction, height, NEWTON_STEPS)[0][0]
            score, curvature = self._derivatives(mode)
        return mode, score + curvature @ mode, curvature

    def _height(self, point: Array) -> float:
        total = 0.0
        for part in self.terms.events:
            if part.population.is_interval:
                total += part.event_terms(self.guide, point[:, None, None]).item()
            else:
                total += part.linearise(self.guide, point)[0].sum()
        for part, expected in zip(self.terms.exposures, self.expected, strict=True):
            total -= expected @ np.exp(part.linearise(self.guide, point)[0])
        return total

    def _derivatives(self, point: Array) -> tuple[Array, Array]:
        """The score, and the curvature that the hazards would have if their logs were linear."""
        score, curvature = np.zeros(len(point)), np.zeros((len(point), len(point)))
        for part in self.terms.events:
            logs, slopes = part.linearise(self.guide, point)
            weights = np.ones(len(logs))
            if part.population.is_interval:
                weights = part.expected(self.guide)[:, 0] * np.exp(logs)
                weights = np.nan_to_num(weights / np.expm1(weights.sum()))
            score += weights @ slopes
        for part, typical in zip(self.terms.exposures, self.expected, strict=True):
            logs, slopes = part.linearise(self.guide, point)
            expected = typical * np.exp(logs)
            score -= expected @ slopes
            curvature += (slopes.T * expected) @ slopes
        return score, curvature


@dataclass(frozen=True)
class Match:
    """The stand-ins, with the mode and precision that they lead to. The ordinary effects are the last unknowns."""

    sites: tuple[Sites, ...]
    distribution: EffectsDistribution
    weight: float  # on the precision of the effects' distribution, for a t
    linear: Array  # of the hazards
    curvature: Array
    mode: Array

    @classmethod
    def of(cls, terms: Terms, guide: Parameters) -> Match:
        exact, hazards, distribution = Quadratic.of(terms, guide), Hazards.of(terms, guide), terms.distribution
        size, sites = len(terms.columns), tuple(Sites.at_values(visits, guide) for visits in terms.others)
        nothing, ordinary = (np.zeros(size), np.zeros((size, size))), slice(size - len(distribution), size)
        match = cls(sites, distribution, 1.0, *nothing, np.zeros(size))
        for left in reversed(range(ROUNDS if sites or distribution.df(guide) is not None else 1)):
            rest = match.added_to(exact, guide)
            mode, *expansion = hazards.climb(rest.linear[0], rest.precision[0], match.mode)
            if left:
                covariance = np.linalg.inv(rest.precision[0] + expansion[1])
                second = covariance[ordinary, ordinary] + np.outer(mode[ordinary], mode[ordinary])
                squared = np.trace(np.linalg.solve(distribution.covariance(guide)[0], second))
                sites = tuple(each.improved(mode, covariance, guide) for each in match.sites)
                match = replace(
                    match, sites=sites, weight=distribution.weight(guide, np.array([squared]))[0], mode=mode
                )
        return replace(match, linear=expansion[0], curvature=expansion[1], mode=mode)

    def added_to(self, exact: Quadratic, parameters: Parameters) -> Quadratic:
        whole = Quadratic(exact.constant, exact.linear + self.linear, exact.precision + self.curvature)
        first = len(self.mode) - len(self.distribution)
        whole.precision[:, first:, first:] += self.weight * np.linalg.inv(self.distribution.covariance(parameters))
        for sites in self.sites:
            sites.add_to(whole, parameters)
        return whole
